"""Intervals for the ratio of two times that were not measured together."""

from collections.abc import Sequence
from math import log, nan
from statistics import median

import numpy as np
from scipy.special import stdtrit

from perflab.measure.row import Row
from perflab.measure.statistics import TIE
from perflab.results.table import grouped

CONFIDENCE = 0.95


def judge(low: float, high: float) -> str:
    """From the interval of a speed-up. Runs drift apart, so a change must clear the whole band of a tie."""
    if low > 1 + TIE:
        return "faster"
    if high < 1 / (1 + TIE):
        return "slower"
    return "tie" if low >= 1 / (1 + TIE) and high <= 1 + TIE else "unclear"


def replicates(row: Row) -> list[float]:
    """Independent readings. Rounds on the same buffers share their page placement, so an allocation counts once."""
    by_allocation = grouped(zip(row.allocations, row.samples, strict=False), lambda pair: pair[0])
    if len(by_allocation) < 2:
        return row.samples
    return [median(seconds for _, seconds in rounds) for rounds in by_allocation.values()]


def squared_error(row: Row) -> tuple[float, float]:
    """Of the logarithm of a row's time, with its degrees of freedom."""
    logs = [log(seconds) for seconds in replicates(row) if seconds > 0]
    if len(logs) < 2:
        return nan, nan
    mean = sum(logs) / len(logs)
    return sum((each - mean) ** 2 for each in logs) / (len(logs) - 1) / len(logs) + 1e-18, len(logs) - 1


class Changes:
    """Welch's interval for each `after[i].seconds / before[i].seconds`, on logarithms."""

    def __init__(self, before: Sequence[Row], after: Sequence[Row]) -> None:
        self.ratios = np.array([new.seconds / old.seconds for old, new in zip(before, after, strict=True)])
        (old, old_freedom), (new, new_freedom) = (
            np.array([squared_error(row) for row in rows]).reshape(-1, 2).T for rows in (before, after)
        )
        self.errors = np.sqrt(old + new)
        self.freedom = (old + new) ** 2 / (old**2 / old_freedom + new**2 / new_freedom)

    def bounds(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """The true ratio lies beyond each bound with probability `tail`."""
        spread = np.exp(np.minimum(stdtrit(self.freedom, 1 - tail) * self.errors, 100))
        return self.ratios / spread, self.ratios * spread
