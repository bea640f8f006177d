"""Times that are quicker than the machine's limit allows, which are never shown as a share of it."""

from math import nan

from perflab.bench.row import MAX_LIMIT_FRACTION, Row

MAX_LIMIT_ERROR = 3  # no ceiling is this far out, so the work was not done
BEYOND, WORK_MISSING = "beyond the limit", "optimised away?"


def bound(row: Row) -> str:
    """What bounds a row, or why nothing that was measured does."""
    fraction = row.limit_seconds / row.seconds if row.seconds else nan
    return WORK_MISSING if fraction > MAX_LIMIT_ERROR else BEYOND if fraction > MAX_LIMIT_FRACTION else row.bound


def is_beyond_limit(row: Row) -> bool:
    return bound(row) in (BEYOND, WORK_MISSING)


def limit_fraction(row: Row) -> float:
    return row.limit_seconds / row.seconds if row.seconds and not is_beyond_limit(row) else nan
