"""What the operating system says of the CPU."""

import ctypes
import os
import platform
import re
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path

import psutil

ASSUMED_CACHES = {"L1": 32 << 10, "L2": 1 << 20, "L3": 32 << 20}  # where the system does not say, as in some Arm VMs


def cores() -> int:
    """The logical CPUs that this process may use."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


@cache
def name() -> str:
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string")
    if sys.platform == "linux" and (found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())):
        return found[1].strip()
    return platform.processor() or platform.machine()


@cache
def caches() -> dict[str, int]:
    """The bytes in each level of data cache that one core can use."""
    readers = {"darwin": _macos_caches, "win32": _windows_caches}
    sizes = readers.get(sys.platform, _linux_caches)()
    return {f"L{level}": size for level, size in sorted(sizes.items()) if size} or ASSUMED_CACHES


def _linux_caches(cpu: Path = Path("/sys/devices/system/cpu/cpu0")) -> dict[int, int]:
    return {
        int((size.parent / "level").read_text()): int(size.read_text().strip().removesuffix("K")) << 10
        for size in cpu.glob("cache/index*/size")
        if (size.parent / "type").read_text().strip() != "Instruction"
    }


def _sysctl(key: str) -> str:
    return subprocess.run(["/usr/sbin/sysctl", "-n", key], capture_output=True, text=True).stdout.strip()


def _macos_caches() -> dict[int, int]:
    # On Apple silicon the plain keys describe the efficiency cores; perflevel0 is the fastest kind.
    keys = {1: "l1dcachesize", 2: "l2cachesize", 3: "l3cachesize"}
    return {level: int(_sysctl(f"hw.perflevel0.{key}") or _sysctl(f"hw.{key}") or 0) for level, key in keys.items()}


def _windows_caches() -> dict[int, int]:
    ask, length = ctypes.windll.kernel32.GetLogicalProcessorInformation, ctypes.c_ulong()  # type: ignore[attr-defined]
    ask(None, ctypes.byref(length))
    records = ctypes.create_string_buffer(length.value)
    ask(records, ctypes.byref(length))
    relation_cache, instruction_cache = 2, 1
    # SYSTEM_LOGICAL_PROCESSOR_INFORMATION on 64 bits, with its union read as a CACHE_DESCRIPTOR.
    fields = reversed(list(struct.iter_unpack("<8xI4xB3xII4x", records.raw)))
    return {level: size for about, level, size, kind in fields if about == relation_cache and kind != instruction_cache}


def beyond_caches(threads: int = 1) -> int:
    """A working set of which the caches keep next to nothing."""
    *inner, last = caches().values()
    return 2 * (last + min(threads, cores()) * sum(inner))
