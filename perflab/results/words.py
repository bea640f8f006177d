"""Numbers and cases as people read them, for sentences, terminals and reports alike."""

from collections.abc import Collection, Mapping, Sequence
from math import isfinite
from typing import Any

from perflab.bench.row import Row

CONDITIONS = {"threads": 1, "cache": "hot", "misalign": 0}  # with the values that go without saying
HARDWARE = ("CPU", "Cores", "Caches", "Vectors")  # the facts that tell machines apart; the clock drifts


def digits(value: float) -> str:
    """Three significant digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:#.3g}"


def scaled(value: float, units: dict[str, float]) -> str:
    if not isfinite(value) or value <= 0:
        return ""
    fitting = [unit for unit, size in units.items() if float(f"{value:.3g}") >= size]
    unit = fitting[-1] if fitting else next(iter(units))
    return f"{digits(value / units[unit])} {unit}"


def duration(seconds: float) -> str:
    return scaled(seconds, {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1})


def rate(per_second: float, unit: str) -> str:
    return scaled(per_second, {f"{prefix}{unit}/s": 1000**power for power, prefix in enumerate(["", "k", "M", "G"])})


def times(ratio: float) -> str:
    if not isfinite(ratio):
        return ""
    return (
        f"{ratio:,.0f}x"
        if ratio >= 10
        else f"{ratio:.1f}x"
        if ratio >= 1.95
        else f"{ratio:.2f}x"
        if ratio >= 0.1
        else f"{ratio:.2g}x"
    )


def percent(fraction: float) -> str:
    return "" if not isfinite(fraction) else f"{fraction:.0%}" if fraction >= 0.01 else f"{fraction:.2%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shape_text(row: Row) -> str:
    return "x".join(map(str, row.shape))


def params_text(row: Row) -> str:
    return " ".join(f"{name}={value}".replace(", ", ",") for name, value in sorted(row.params.items()))


def given_name(row: Row) -> str:
    """A case that has no name of its own is named by its description, which need not be said twice."""
    description = " ".join(filter(None, [row.operator, row.dtype, row.layout, shape_text(row)]))
    return "" if f"{row.name} ".startswith(f"{description} ") else row.name


def case_parts(row: Row) -> list[str]:
    conditions = [f"{name}={getattr(row, name)}" for name, usual in CONDITIONS.items() if getattr(row, name) != usual]
    return [given_name(row), row.operator, row.dtype, row.layout, shape_text(row), params_text(row), *conditions]


def case_text(row: Row, without: Collection[str] = ()) -> str:
    """Everything that tells this row's case from another: `conv1 gemm f32 nn 196x64x480 threads=2`."""
    return " ".join(part for part in case_parts(row) if part and part not in without)


def failure_text(row: Row) -> str:
    return f"{row.kernel}, {case_text(row)}: {row.status}: {row.message}"


def first_few(lines: Sequence[str], most: int) -> list[str]:
    return [*lines[:most], f"and {len(lines) - most:,} more"] if len(lines) > most else list(lines)


def shared_words(rows: Sequence[Row]) -> list[str]:
    """The parts of `case_text` that do not tell these rows apart."""
    parts = [case_parts(row) for row in rows]
    return [part for part in parts[0] if part and all(part in others for others in parts)]


def machine_of(context: Mapping[str, Any]) -> Mapping[str, Any]:
    """Another program's file describes its machine too, though without measured limits."""
    return context.get("machine") or context.get("foreign_machine") or {}


def machine_facts(context: Mapping[str, Any]) -> dict[str, str]:
    """What a results file says of where it was measured, whichever program wrote it."""
    machine = machine_of(context)
    facts = {
        "CPU": machine.get("cpu"),
        "Cores": machine.get("cores") or None,
        "Clock": scaled(machine.get("clock_hz") or 0, {"GHz": 1e9}),
        "Caches": ", ".join(f"{level} {size / 1024:,.0f} KiB" for level, size in machine.get("caches", {}).items()),
        "Vectors": " ".join(machine.get("features", [])),
        "BLAS": context.get("blas"),
        "Versions": ", ".join(f"{name} {version}" for name, version in context.get("versions", {}).items()),
        "Commit": f"{str(context.get('commit', ''))[:12]}{', with changes' * bool(context.get('dirty'))}",
        "Seed": context.get("seed"),
    }
    return {name: str(value) for name, value in facts.items() if value not in (None, "")}
