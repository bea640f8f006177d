"""Short interleaved rounds, until the times are precise or the budget is spent. Nothing here reads a real clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import ceil

from perflab.measure.statistics import interval

SAMPLE_SECONDS = 200e-6  # long beside the clock's cost, short beside the scheduler's time slice
WARM_UP_BELOW_SECONDS = 0.02  # a longer turn hardly gains from what the previous one left in the caches
PRECISION = 0.01
FEWEST_BLOCKS, MOST_BLOCKS = 4, 16
FEWEST_ROUNDS_IN_BLOCK = 4
FEWEST_ROUNDS = 3  # for the slowest kernels
SLOW_BUDGETS = 16  # a kernel may spend so many budgets on reaching the fewest blocks

Watch = Callable[[int], float]  # calls -> seconds


@dataclass
class Entrant:
    """One kernel on one case, or on each layer of a network.

    `watches[layer]` has a watch for each copy of that layer's buffers; there are several only to keep them cold.
    """

    watches: list[list[Watch]]
    calls: list[int]  # in one sample of each layer
    repeatable: bool = True  # whether a sample may be lengthened by repeating the call
    chill: Callable[[], None] | None = None  # pushes the buffers out of the caches
    samples: list[list[float]] = field(default_factory=list)  # by round, then layer: seconds for one call
    allocations: list[int] = field(default_factory=list)
    turn_seconds: float = 0.0
    spent: float = 0.0
    failed: bool = False

    def sample(self) -> list[float]:
        """One turn: a warm-up where that matters, then the time of one call of each layer."""
        is_first = not self.turn_seconds
        if not is_first and self.turn_seconds <= WARM_UP_BELOW_SECONDS and not self.chill:
            for copies, calls in zip(self.watches, self.calls, strict=True):
                copies[0](ceil(calls / 4))
        seconds = self._measure()
        if is_first and self.turn_seconds <= WARM_UP_BELOW_SECONDS:
            seconds = self._measure()
        while self.repeatable and self.turn_seconds < SAMPLE_SECONDS / 2:
            self.calls = [ceil(self.calls[0] * SAMPLE_SECONDS / self.turn_seconds)]
            seconds = self._measure()
        return seconds

    def _measure(self) -> list[float]:
        if self.chill:
            self.chill()
        seconds = [
            sum(watch(calls) for watch in copies) / len(copies)
            for copies, calls in zip(self.watches, self.calls, strict=True)
        ]
        self.turn_seconds = sum(seconds)
        return [total / calls for total, calls in zip(seconds, self.calls, strict=True)]

    def is_precise(self) -> bool:
        totals = [sum(each * calls for each, calls in zip(row, self.calls, strict=True)) for row in self.samples]
        return interval(totals, self.allocations).spread <= PRECISION


def order(entrants: int, round_number: int) -> list[int]:
    """Each order is followed by its reverse, then moved along by one: a steady drift favours nobody."""
    turned = [(place + round_number // 2) % entrants for place in range(entrants)]
    return turned[::-1] if round_number % 2 else turned


def compete(
    entrants: Sequence[Entrant],
    turn: Callable[[Entrant], list[float] | None],
    reallocate: Callable[[Sequence[Entrant]], None],
    clock: Callable[[], float],
    budget: float,
    layers: int = 1,
) -> None:
    """Fill in the entrants' samples, in blocks of rounds.

    `turn` takes one sample, or None if the kernel failed. `reallocate` may move all to fresh buffers between blocks.
    `budget` is in seconds for each entrant. A slow one leaves early, so that its samples
    pair with the first of the others'.
    """
    allowance = budget * min(layers, 2 * SLOW_BUDGETS)
    too_slow = max(allowance, SLOW_BUDGETS * budget)
    active, rounds, block_rounds = list(entrants), 0, FEWEST_ROUNDS_IN_BLOCK
    for block in count(1):
        for _ in range(block_rounds):
            for entrant in (active[index] for index in order(len(active), rounds)):
                started = clock()
                if (sample := turn(entrant)) is not None:
                    entrant.samples.append(sample)
                    entrant.allocations.append(block - 1)
                entrant.spent += clock() - started
            rounds += 1
            active = [each for each in active if not each.failed and (rounds < FEWEST_ROUNDS or each.spent < too_slow)]
            if not active:
                return
        spent = sum(each.spent for each in active) / len(active)
        finished = spent >= allowance or block == MOST_BLOCKS
        if block >= FEWEST_BLOCKS and (finished or all(each.is_precise() for each in active)):
            return
        if block == 1:
            block_rounds = max(block_rounds, 2 * round(rounds * allowance / spent / MOST_BLOCKS / 2))
        started = clock()
        reallocate(active)
        share = (clock() - started) / len(active)
        for entrant in active:
            entrant.spent += share
        active = [each for each in active if not each.failed]
