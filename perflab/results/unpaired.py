"""Intervals for the ratio of two times that were not measured together."""

from collections.abc import Callable, Sequence
from math import inf, isfinite, log, nan
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from perflab.bench.row import Row
from perflab.bench.timing.statistics import TIE
from perflab.results.table import grouped

CONFIDENCE = 0.95
UNCHANGED = 0.05  # two runs never agree as closely as two kernels in one
MIN_ALLOCATIONS = 3  # to say anything of the spread between them
PROCESS_ERROR = 0.01  # where code lies in memory is the same throughout a run, so no spread within it shows this


def judge(low: float, high: float) -> str:
    """From the interval of a speed-up. Runs drift apart, so a change must clear the whole band of a tie."""
    if low > 1 + TIE:
        return "faster"
    if high < 1 / (1 + TIE):
        return "slower"
    return "tie" if low >= 1 / (1 + UNCHANGED) and high <= 1 + UNCHANGED else "unclear"


class Estimate(NamedTuple):
    seconds: float
    variance: float  # of its logarithm
    freedom: float  # that variance's degrees of freedom
    quiet: float  # the lower quartile of the readings behind it


def readings(row: Row, average: Callable[[Sequence[float]], float]) -> list[float]:
    """The average of each allocation's rounds; another program's repetitions as they are.

    Rounds on the same buffers share their page placement and their neighbours, so an allocation counts once.
    """
    by_allocation = grouped(zip(row.allocations, row.samples, strict=False), lambda pair: pair[0])
    if len(by_allocation) < MIN_ALLOCATIONS:
        return row.samples
    return [average([seconds for _, seconds in rounds]) for rounds in by_allocation.values()]


def estimate(seconds: float, values: Sequence[float]) -> Estimate:
    if len(values) < 2:
        return Estimate(seconds, nan, nan, seconds)
    variance = float(np.var(np.log(values), ddof=1)) / len(values)
    return Estimate(seconds, variance, len(values) - 1, sorted(values)[(len(values) - 1) // 4])


def median_time(row: Row) -> Estimate:
    """The time that the results' table gives. A file that has no rounds may still give its interval."""
    if not row.samples and row.seconds_low > 0 and isfinite(row.seconds_high):
        error = log(row.seconds_high / row.seconds_low) / 2 / ndtri((1 + CONFIDENCE) / 2)
        return Estimate(row.seconds, error**2, inf, row.seconds)
    return estimate(row.seconds, readings(row, median))


def mean_time(row: Row) -> Estimate:
    """Unlike the median, the mean moves when only some calls become slow."""
    return estimate(fmean(row.samples) if row.samples else nan, readings(row, fmean))


class Changes:
    """Welch's interval, on logarithms, for each time after over the time before."""

    def __init__(
        self, before: Sequence[Row], after: Sequence[Row], statistic: Callable[[Row], Estimate] = median_time
    ) -> None:
        self.before, old, old_freedom, quiet_before = np.reshape([statistic(row) for row in before], (-1, 4)).T
        self.after, new, new_freedom, quiet_after = np.reshape([statistic(row) for row in after], (-1, 4)).T
        self.ratios = self.after / self.before
        variance = old + new + 2 * PROCESS_ERROR**2
        self.errors = np.sqrt(variance)
        self.freedom = variance**2 / np.maximum(old**2 / old_freedom + new**2 / new_freedom, 1e-15)
        self._quiet_ratios = quiet_after / quiet_before

    def bounds(self, tail: float, unrest: float | np.ndarray = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The true ratio lies beyond each bound with probability `tail` at most.

        `unrest` is a further standard error, for what is known to have disturbed the runs.
        A neighbour that is busy for most of a run only adds time, so the bounds also cover the runs' quiet spells.
        """
        width = np.hypot(stdtrit(self.freedom, 1 - tail) * self.errors, ndtri(1 - tail) * unrest)
        spread = np.exp(np.minimum(width, 100))
        return np.minimum(self.ratios / spread, self._quiet_ratios), np.maximum(
            self.ratios * spread, self._quiet_ratios
        )
