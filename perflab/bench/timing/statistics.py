"""From noisy durations to a time with an interval, and from two kernels' durations to a verdict."""

from collections.abc import Sequence
from math import inf, nan
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, stdtrit

TIE = 0.02  # kernels this close are level
NOISY = 0.05  # a time whose interval reaches further than this, either way, is flagged
DISTURBED = 1.1  # a core that is slower than its best by this factor is being shared or throttled
MIN_ALLOCATIONS = 4  # to say anything of the spread between them


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def spread(self) -> float:
        """The longer arm, relative to the value."""
        return max(self.high - self.value, self.value - self.low) / self.value


class Ratio(NamedTuple):
    value: float
    low: float
    high: float
    verdict: str  # "faster", "slower", "tie" or "unclear"

    @staticmethod
    def judged(value: float, low: float, high: float) -> "Ratio":
        # A winner must be clear of half the tie band, since where code lies in memory is alone worth about that.
        if value > 1 + TIE and low > 1 + TIE / 2:
            return Ratio(value, low, high, "faster")
        if value < 1 / (1 + TIE) and high < 1 / (1 + TIE / 2):
            return Ratio(value, low, high, "slower")
        return Ratio(value, low, high, "tie" if low >= 1 / (1 + TIE) and high <= 1 + TIE else "unclear")

    def stated_as(self, value: float) -> "Ratio":
        """The ratio of the two times that are shown. Where the rounds disagree with it, the interval spans both."""
        return Ratio.judged(value, min(self.low, value), max(self.high, value))


def interval(samples: Sequence[float], allocations: Sequence[int] = (), confidence: float = 0.95) -> Interval:
    """The median of positive samples, with its confidence interval.

    Samples from one set of buffers share its luck with page placement. Told which `allocations` they came from,
    the interval also covers the spread between those.
    """
    if not len(samples):
        return Interval(nan, nan, nan)
    value = float(median(samples))
    low, high = _between_ranks(sorted(samples), confidence)
    groups: dict[int, list[float]] = {}
    for allocation, sample in zip(allocations, samples, strict=False):
        groups.setdefault(allocation, []).append(sample)
    if len(groups) >= MIN_ALLOCATIONS:
        factor = _student_factor([median(group) for group in groups.values()], confidence)
        low, high = min(low, value / factor), max(high, value * factor)
    return Interval(value, float(low), float(high))


def paired_ratio(a: Sequence[float], b: Sequence[float], allocations: Sequence[int] = ()) -> Ratio:
    """How many times as fast `a` is as `b`: the median of b / a, round by round, with a 99% interval.

    Rounds that only one of them ran are left out. The verdict is about `a`.
    """
    ratios = [theirs / ours for ours, theirs in zip(a, b, strict=False) if ours > 0 and theirs > 0]
    return Ratio.judged(*interval(ratios, allocations, confidence=0.99))


def _between_ranks(ordered: Sequence[float], confidence: float) -> tuple[float, float]:
    """The sign test's interval for the median, which assumes no distribution; Student's for too few samples."""
    count = len(ordered)
    rank = int(np.count_nonzero(bdtr(np.arange(count), count, 0.5) <= (1 - confidence) / 2))
    if rank:
        return ordered[rank - 1], ordered[-rank]
    factor = _student_factor(ordered, confidence)
    return median(ordered) / factor, median(ordered) * factor


def _student_factor(values: Sequence[float], confidence: float) -> float:
    """The factor within which the geometric mean is known."""
    if len(values) < 2:
        return inf
    error = np.std(np.log(values), ddof=1) / np.sqrt(len(values))
    return float(np.exp(stdtrit(len(values) - 1, (1 + confidence) / 2) * error))
