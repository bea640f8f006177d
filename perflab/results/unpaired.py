"""Intervals for the ratio of two times that were not measured together."""

from collections.abc import Sequence
from math import log, nan
from statistics import median

import numpy as np
from scipy.special import stdtrit

from perflab.measure.row import Row
from perflab.measure.timing.statistics import TIE
from perflab.results.table import grouped

CONFIDENCE = 0.95
UNCHANGED = 0.05  # two runs never agree as closely as two kernels in one
QUIETEST = 3  # allocations that stand for a run
PROCESS_ERROR = 0.01  # where code lies in memory is the same throughout a run, so no spread within it shows this


def judge(low: float, high: float) -> str:
    """From the interval of a speed-up. Runs drift apart, so a change must clear the whole band of a tie."""
    if low > 1 + TIE:
        return "faster"
    if high < 1 / (1 + TIE):
        return "slower"
    return "tie" if low >= 1 / (1 + UNCHANGED) and high <= 1 + UNCHANGED else "unclear"


def readings(row: Row) -> list[float]:
    """The fastest round of each of the quietest allocations; another program's repetitions as they are.

    Rounds on the same buffers share their page placement, so an allocation counts once. A busy neighbour only ever
    adds time, and can outlast half of a case's rounds: pairing cancels that within a run, but not between runs.
    """
    by_allocation = grouped(zip(row.allocations, row.samples, strict=False), lambda pair: pair[0])
    if len(by_allocation) < QUIETEST:
        return row.samples
    return sorted(min(seconds for _, seconds in rounds) for rounds in by_allocation.values())[:QUIETEST]


def estimate(row: Row) -> tuple[float, float, float]:
    """A row's time, the squared error of its logarithm, and that error's degrees of freedom."""
    values = readings(row)
    if len(values) < 2:
        return row.seconds, nan, nan
    logs = [log(seconds) for seconds in values]
    mean, freedom = sum(logs) / len(logs), len(logs) - 1
    variance = sum((each - mean) ** 2 for each in logs) / freedom
    return median(values), variance / len(logs), freedom


class Changes:
    """Welch's interval, on logarithms, for each time after over the time before."""

    def __init__(self, before: Sequence[Row], after: Sequence[Row]) -> None:
        (self.before, old, old_freedom), (self.after, new, new_freedom) = (
            np.array([estimate(row) for row in rows]).reshape(-1, 3).T for rows in (before, after)
        )
        self.ratios = self.after / self.before
        variance = old + new + 2 * PROCESS_ERROR**2
        self.errors = np.sqrt(variance)
        self.freedom = variance**2 / np.maximum(old**2 / old_freedom + new**2 / new_freedom, 1e-15)

    def bounds(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """The true ratio lies beyond each bound with probability `tail`."""
        spread = np.exp(np.minimum(stdtrit(self.freedom, 1 - tail) * self.errors, 100))
        return self.ratios / spread, self.ratios * spread
