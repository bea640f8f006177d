"""The machine's measured ceilings, and the least time in which it could do a case."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from math import isnan, nan
from pathlib import Path
from typing import Any

import numpy as np

from perflab.bench.hardware import processor
from perflab.bench.row import TIMED, Row
from perflab.model import Cost
from perflab.storage import cache_directory, read_checked, write_checked

METHOD = 4  # raise it when the probes change, to forget what they measured
BUSY_RECORD_SECONDS = 600  # how long to trust ceilings that were measured beside other work
MIN_SECONDS_BETWEEN_MEASUREMENTS = 60
NO_LIMIT = "unknown: busy machine"  # a row's bound, where the ceiling that would set it cannot be trusted


@dataclass(frozen=True, repr=False)
class Machine:
    cpu: str = ""
    architecture: str = ""
    target: str = ""  # the CPU that Numba compiles for
    features: list[str] = field(default_factory=list)  # its vector extensions
    register_bytes: int = 0
    cores: int = 1
    caches: dict[str, int] = field(default_factory=dict)
    clock_hz: float = 0.0
    # For one thread, then all: `threads`; `read`, `write` and `copy` in bytes a second at each of `working_sets`;
    # `f32`, `f64`, `int8` and `f16` in operations a second. Empty if a run was stopped before they were measured.
    ceilings: list[dict[str, Any]] = field(default_factory=list)
    busy: bool = False  # other work was running, so the ceilings may be low

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_dict(record: Mapping[str, Any]) -> Machine:
        return Machine(**{each.name: record[each.name] for each in fields(Machine) if each.name in record})

    def peak(self, arithmetic: str | None = "f32", threads: int = 1) -> float:
        """Operations a second, in "f32", "f64" or "int8"; in "f16", values widened to f32 and summed."""
        if not self.ceilings or arithmetic is None or arithmetic not in self.ceilings[0]:
            return nan
        one, everyone = self.ceilings[0][arithmetic], self.ceilings[-1][arithmetic]
        return max(one, min(one * threads, everyone))

    def bandwidth(self, working_set: float, read: float = 1, written: float = 0, threads: int = 1) -> float:
        """Bytes a second for a mix of reads and writes: a copy of what they have in common, and the rest alone."""
        if not self.ceilings or not read + written:
            return nan
        both = min(read, written)
        mix = {"copy": 2 * both, "read": read - both, "write": written - both}
        seconds = sum(amount / self._rate(kind, working_set, threads) for kind, amount in mix.items() if amount)
        return (read + written) / seconds

    def _rate(self, kind: str, working_set: float, threads: int) -> float:
        def at(ceiling: dict[str, Any], size: float) -> float:
            return float(np.interp(size, ceiling["working_sets"], ceiling[kind]))

        one, everyone = self.ceilings[0], self.ceilings[-1]
        together = min(threads * at(one, working_set / threads), at(everyone, working_set))
        return max(at(one, working_set), together)

    def level(self, working_set: float, threads: int = 1) -> str:
        """The nearest cache that holds a working set, or "memory". Each thread brings its own of all but the last."""
        for number, (name, size) in enumerate(self.caches.items(), 1):
            if working_set <= size * (min(threads, self.cores) if number < len(self.caches) else 1):
                return name
        return "memory"

    def holds(self, bound: str, threads: int) -> bool:
        """Beside other work, a core's own ceilings come out right. Those of what the cores share do not."""
        return not self.busy or (threads == 1 and bound in ("compute", *list(self.caches)[:-1]))

    def set_limit(self, row: Row, cost: Cost, working_set: float) -> None:
        """Give a row its least possible time and what bounds it. `working_set` is all that is touched between calls."""
        level = self.level(working_set, row.threads)
        rate = self.bandwidth(working_set, cost.bytes_read, cost.bytes_written, row.threads)
        moving = (cost.bytes_read + cost.bytes_written) / rate
        limits = {level: moving, "compute": cost.ops / self.peak(cost.arithmetic, row.threads)}
        if known := {name: seconds for name, seconds in limits.items() if seconds and not isnan(seconds)}:
            bound = max(known, key=known.__getitem__)
            is_usable = self.holds(bound, row.threads)
            row.bound, row.limit_seconds = (bound, known[bound]) if is_usable else (NO_LIMIT, nan)
        if row.status in TIMED and row.bound != NO_LIMIT and row.call_seconds > row.seconds / 2:
            row.bound = "call overhead"

    def __repr__(self) -> str:
        clock = f" at {self.clock_hz / 1e9:.2f} GHz" if self.clock_hz else ""
        lines = [
            f"{self.cpu}, {self.cores} {'core' if self.cores == 1 else 'cores'}{clock}",
            f"compiled for {self.target}, {8 * self.register_bytes}-bit vectors: {' '.join(self.features)}",
        ]
        for ceiling in self.ceilings:
            threads = ceiling["threads"]
            lines += [
                f"\n{threads} {'thread' if threads == 1 else 'threads'}: "
                f"{ceiling['f32'] / 1e9:,.0f} GFLOP/s in f32, {self.peak('f64', threads) / 1e9:,.0f} in f64, "
                f"{ceiling['int8'] / 1e9:,.0f} GOP/s in int8, "
                f"{self.peak('f16', threads) / 1e9:,.0f} G f16 values/s converted",
                f"  {'GB/s':<16}{'read':>7}{'write':>7}{'copy':>7}",
            ]
            sizes = {f"{name} {size >> 10:,} KiB": size / 2 for name, size in self.caches.items()}
            for name, size in {**sizes, "memory": ceiling["working_sets"][-1]}.items():
                rates = (self._rate(kind, size, threads) / 1e9 for kind in ("read", "write", "copy"))
                lines.append(f"  {name:<16}" + "".join(f"{rate:7,.0f}" for rate in rates))
        if self.busy:
            lines.append(
                "\nMeasured beside other work, so the last cache, memory and several threads may be low and are not"
                " used as limits; machine(refresh=True) measures again."
            )
        return "\n".join(lines)


_measured: dict[Path, Machine] = {}  # for when the disk cannot be written
_measured_at: dict[Path, float] = {}


def machine(refresh: bool = False, *, isolate: bool = True, stop: threading.Event | None = None) -> Machine:
    """The CPU, its caches and clock, and its measured ceilings. They are measured once and remembered."""
    if not refresh and (known := remembered()).ceilings:
        return known
    return improved(described(), isolate, stop)


def improved(known: Machine, isolate: bool = True, stop: threading.Event | None = None) -> Machine:
    """Measure the machine, and remember the better of each new ceiling and the `known` one."""
    from perflab.worker import client

    (found,) = client.stream(_measure, known, isolate=isolate, stop=stop)
    file = _record(described())
    _measured[file], _measured_at[file] = found, time.monotonic()
    return found


def is_recent(known: Machine) -> bool:
    """Whether this process has only just measured it, so that doing so again would tell nothing new."""
    file = _record(described())
    return _measured.get(file) == known and time.monotonic() - _measured_at[file] < MIN_SECONDS_BETWEEN_MEASUREMENTS


def described() -> Machine:
    """What is known without measuring."""
    from perflab.simd import target

    prefixes = ("sse", "ssse", "avx", "fma", "f16c", "amx", "neon", "dotprod", "i8mm", "fullfp16", "bf16", "sve")
    features = sorted(feature for feature in target.FEATURES if feature.startswith(prefixes))
    hardware = {"cores": processor.cores(), "caches": processor.caches()}
    return Machine(processor.name(), platform.machine(), target.CPU, features, target.REGISTER_BYTES, **hardware)  # type: ignore[arg-type]


def remembered() -> Machine:
    """This machine, with its ceilings only if they have been measured before."""
    description = described()
    file = _record(description)
    with suppress(OSError, ValueError, TypeError):
        found = Machine.from_dict(json.loads(read_checked(file) or "{}"))
        if found.ceilings and (not found.busy or time.time() - file.stat().st_mtime < BUSY_RECORD_SECONDS):
            return found
    return _measured.get(file, description)


def _record(description: Machine) -> Path:
    identity = repr((METHOD, description.to_dict(), os.environ.get("NUMBA_NUM_THREADS")))
    return cache_directory() / f"machine-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"


def _measure(known: Machine) -> Iterator[Machine]:
    from perflab.bench.hardware import probes

    clock_hz, ceilings, busy = probes.measure()
    for new, old in zip(ceilings, known.ceilings, strict=False):
        if new["working_sets"] == old["working_sets"]:
            new.update({name: np.maximum(new[name], old[name]).tolist() for name in new})
    busy = busy and (known.busy or not known.ceilings)
    found = replace(described(), clock_hz=max(clock_hz, known.clock_hz), ceilings=ceilings, busy=busy)
    write_checked(_record(described()), json.dumps(found.to_dict()).encode())
    yield found
