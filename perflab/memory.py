"""How much memory this process may still take."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

# For each version of Linux's control groups: its folder, then the names of its limit, its use and its idle file cache.
CONTROL_GROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_bytes() -> int:
    """The least of what the system has free, what a container allows, and what `ulimit -v` leaves."""
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        cap, _ = process.rlimit(psutil.RLIMIT_AS)
        if cap != psutil.RLIM_INFINITY:
            room.append(cap - process.memory_info().vms)
        room += _room_in_control_groups()
    return max(0, min(room))


def _room_in_control_groups() -> list[int]:
    room = []
    with suppress(FileNotFoundError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller not in CONTROL_GROUPS:
                continue
            root, limit, used, idle = CONTROL_GROUPS[controller]
            group = Path(path.lstrip("/"))
            for folder in (Path(root, each) for each in (group, *group.parents)):
                with suppress(OSError, ValueError):  # not mounted here, or the limit is "max"
                    left = int((folder / limit).read_text()) - int((folder / used).read_text())
                    counters = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
                    room.append(left + int(counters.get(idle, 0)))
    return room


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"
