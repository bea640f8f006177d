"""Short interleaved rounds, until the times are precise or the budget is spent. Nothing here reads a real clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, pairwise
from math import ceil, nan
from statistics import fmean, median
from typing import Protocol

from perflab.bench.timing.preemption import Monitor, Reading
from perflab.bench.timing.statistics import TIE, interval, paired_ratio

BURST_SECONDS = 40e-6  # long beside the clock's cost, short beside the gaps between interrupts
THREADED_BURST_SECONDS = 1e-3  # long beside the waking of a pool, which may sleep while the clocks are read
WARM_UP_BELOW_SECONDS = 0.02  # a longer turn hardly gains from what the previous one left in the caches
PRECISION = 0.01
OVERTIME = 1.4  # budgets, for a difference that is seen but not yet certain
MIN_BLOCKS, BLOCKS_IN_BUDGET, MAX_BLOCKS = 5, 16, 24
MIN_ROUNDS_IN_BLOCK = 4
MIN_ROUNDS = 3  # for the slowest kernels
SLOW_BUDGETS = 16  # a kernel may spend so many budgets on reaching the fewest blocks
MAX_RETAKES = 6
MAX_RETAKEN_SECONDS = 2e-3  # a longer burst seldom fits in a busy scheduler's timeslice, and is corrected instead
MAX_RETAKEN_ESTIMATE = 20e-3  # threads that spin for each other can make a short burst seem several timeslices long
MIN_UNEVEN_MEAN = 1.5  # over the median
STRAY_BURSTS = 2  # the slowest, which a stall of the whole machine may have made so
NOT_YET = Reading(0.0)


def burst_seconds(threads: int) -> float:
    return BURST_SECONDS if threads == 1 else THREADED_BURST_SECONDS


class Watch(Protocol):
    def __call__(self, calls: int) -> float:
        """The wall-clock seconds that so many calls take."""

    def read(self, calls: int, monitor: Monitor) -> Reading:
        """The same, less what other programs took."""


@dataclass
class Candidate:
    """One kernel on one case, or on each layer of a network.

    `watches[layer]` has a watch for each copy of that layer's buffers; there are several only to keep them cold.
    """

    watches: list[list[Watch]]
    calls: list[int]  # in one burst of each layer
    repeatable: bool = True  # whether a burst may be lengthened by repeating the call
    before_burst: Callable[[], None] | None = None  # pushes the buffers out of the caches, or renews them
    monitor: Monitor = field(default_factory=Monitor)
    burst_seconds: float = BURST_SECONDS
    samples: list[list[float]] = field(default_factory=list)  # by round, then layer: seconds for one call
    allocations: list[int] = field(default_factory=list)
    bursts: list[float] = field(default_factory=list)  # seconds for one call, in each that was read exactly
    latest: Reading = NOT_YET  # the last burst, all layers together
    estimates: int = 0  # samples
    preempted: int = 0  # bursts, retaken or not
    spent: float = 0.0
    failed: bool = False

    def sample(self) -> list[float]:
        """One turn: a warm-up where that matters, then the time of one call of each layer."""
        is_first = not self.latest.seconds
        if not is_first and self.latest.seconds <= WARM_UP_BELOW_SECONDS and not self.before_burst:
            for copies, calls in zip(self.watches, self.calls, strict=True):
                copies[0](ceil(calls / 4))
        seconds = self._burst()
        if is_first and self.latest.seconds <= WARM_UP_BELOW_SECONDS:
            seconds = self._burst()
        while self.repeatable and self.latest.seconds < self.burst_seconds / 2:
            self.calls = [ceil(self.calls[0] * self.burst_seconds / self.latest.seconds)]
            seconds = self._burst()
        if self.repeatable and self.latest.seconds < 4 * BURST_SECONDS:
            seconds = sorted([seconds, self._burst(), self._burst()])[1]  # an interrupt rarely hits two of three
        self.estimates += self.latest.estimated
        return seconds

    def _burst(self) -> list[float]:
        """A burst that lost the core is retaken while there is hope of a clean one; else the least hurt is kept."""
        attempts = [self._attempt()]
        while len(attempts) <= MAX_RETAKES and _is_worth_retaking(attempts[-1][0]):
            attempts.append(self._attempt())
        if self.samples and self.repeatable:
            self.bursts += [burst.seconds / self.calls[0] for burst, _ in attempts if not burst.estimated]
        self.preempted += sum(burst.preempted for burst, _ in attempts)
        self.latest, seconds = min(attempts, key=lambda each: (each[0].preempted, each[0].estimated, each[0].seconds))
        return [total / calls for total, calls in zip(seconds, self.calls, strict=True)]

    def _attempt(self) -> tuple[Reading, list[float]]:
        """One burst of all layers together, and each layer's seconds."""
        if self.before_burst:
            self.before_burst()
        if self.monitor.waits and len(self.watches) > 1:
            return self._attempt_whole_pass()
        layers = [
            [watch.read(calls, self.monitor) for watch in copies]
            for copies, calls in zip(self.watches, self.calls, strict=True)
        ]
        seconds = [fmean(reading.seconds for reading in copies) for copies in layers]
        _, preempted, estimated = zip(*chain(*layers), strict=True)
        return Reading(sum(seconds), any(preempted), any(estimated)), seconds

    def _attempt_whole_pass(self) -> tuple[Reading, list[float]]:
        """Reading every thread's clocks between layers would let a pool fall asleep, so all share one correction."""
        seconds: list[float] = []

        def whole_pass() -> float:
            seconds.extend(watch(calls) for (watch,), calls in zip(self.watches, self.calls, strict=True))
            return sum(seconds)

        reading = self.monitor.read(whole_pass)
        return reading, [each * reading.seconds / sum(seconds) for each in seconds]

    @property
    def is_estimated(self) -> bool:
        """Whether enough samples lost an unknown time to move their median."""
        return self.estimates > len(self.samples) / 3

    @property
    def uneven_mean(self) -> float:
        """The mean call, if a few slow ones make it far longer than the median shows; else NaN."""
        kept = sorted(self.bursts)[:-STRAY_BURSTS]
        return fmean(kept) if kept and fmean(kept) > MIN_UNEVEN_MEAN * median(self.totals()) else nan

    def totals(self) -> list[float]:
        """Each round's time for a call or, in a network, a pass."""
        weights = [1] if self.repeatable else self.calls
        return [sum(each * weight for each, weight in zip(row, weights, strict=True)) for row in self.samples]


def _is_worth_retaking(burst: Reading) -> bool:
    return burst.preempted and burst.seconds < (MAX_RETAKEN_ESTIMATE if burst.estimated else MAX_RETAKEN_SECONDS)


def has_enough(candidates: Sequence[Candidate], budgets: float) -> bool:
    """Whether every time is precise and each kernel has a verdict against the next fastest, or it is too late."""
    allocations, by_speed = candidates[0].allocations, sorted((each.totals() for each in candidates), key=median)
    ratios = (paired_ratio(a, b, allocations).stated_as(median(b) / median(a)) for a, b in pairwise(by_speed))
    unclear = (ratio.value for ratio in ratios if ratio.verdict == "unclear")
    if budgets > 1:
        return budgets > OVERTIME or all(value < 1 + TIE for value in unclear)
    return all(interval(totals, allocations).spread <= PRECISION for totals in by_speed) and not any(unclear)


def order(candidates: int, round_number: int) -> list[int]:
    """Each order is followed by its reverse, then moved along by one: a steady drift favours nobody."""
    turned = [(place + round_number // 2) % candidates for place in range(candidates)]
    return turned[::-1] if round_number % 2 else turned


def compete(
    candidates: Sequence[Candidate],
    turn: Callable[[Candidate], list[float] | None],
    reallocate: Callable[[Sequence[Candidate]], None],
    clock: Callable[[], float],
    budget: float,
    layers: int = 1,
) -> None:
    """Fill in the candidates' samples, in blocks of rounds.

    `turn` takes one sample, or None if the kernel failed. `reallocate` may move all to fresh buffers between blocks.
    `budget` is in seconds for each candidate. A slow one leaves early, so that its samples
    pair with the first of the others'.
    """
    allowance = budget * min(layers, 2 * SLOW_BUDGETS)
    too_slow = max(allowance, SLOW_BUDGETS * budget)
    active, rounds, block_rounds = list(candidates), 0, MIN_ROUNDS_IN_BLOCK
    for block in count(1):
        while rounds < block * block_rounds:
            for candidate in (active[index] for index in order(len(active), rounds)):
                started = clock()
                if (sample := turn(candidate)) is not None:
                    candidate.samples.append(sample)
                    candidate.allocations.append(block - 1)
                candidate.spent += clock() - started
            rounds += 1
            active = [each for each in active if not each.failed and (rounds < MIN_ROUNDS or each.spent < too_slow)]
            if not active:
                return
            if rounds == MIN_ROUNDS_IN_BLOCK:  # now the cost of a round is known
                affordable = rounds * allowance / fmean(each.spent for each in active)
                block_rounds = max(block_rounds, 2 * round(affordable / BLOCKS_IN_BUDGET / 2))
        started = clock()
        budgets_after_next = fmean(each.spent for each in active) * (block + 1) / block / allowance
        if block >= MIN_BLOCKS and (block == MAX_BLOCKS or has_enough(active, budgets_after_next)):
            return
        reallocate(active)
        share = (clock() - started) / len(active)
        for candidate in active:
            candidate.spent += share
        if not (active := [each for each in active if not each.failed]):
            return
