"""What a comparison with the reference found."""

from __future__ import annotations

from dataclasses import dataclass
from math import isfinite, nan

import numpy as np

ONLY_HERE = "right on these inputs only"


@dataclass(frozen=True)
class Outcome:
    status: str = "ok"
    message: str = ""
    max_error: float = nan  # the largest distance from the reference, in the output's units
    max_ulps: float = nan  # the largest in ULPs of the reference's element, for floats
    wrong: np.ndarray | None = None  # which elements, where values are at fault
    fault: str = ""  # its kind, where that is plain without experiments


def size_text(size: float) -> str:
    return f"{size:,.0f}" if 10 <= size < 1e7 else f"{size:.2g}"


def error_text(max_error: float, max_ulps: float) -> str:
    """As in "0.00012 (1,007 ULPs)"."""
    if not max_error or not isfinite(max_ulps):
        return size_text(max_error)
    ulps = size_text(max_ulps)
    return f"{size_text(max_error)} ({ulps} ULP{'' if ulps == '1' else 's'})"


def first_index(mask: np.ndarray) -> str:
    return str([int(i) for i in np.unravel_index(np.argmax(mask), mask.shape)])
