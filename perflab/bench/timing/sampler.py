"""Samples of one prepared call, for a caller that keeps its own schedule."""

from collections.abc import Callable

from perflab.bench import libraries
from perflab.bench.timing.preemption import Monitor, Reading
from perflab.bench.timing.sampling import BURST_SECONDS, Candidate
from perflab.bench.timing.timer import Timer


class Sampler:
    """Times a `Call`, or any function of no arguments, that has been called once already.

    threads: how many the call may use. The caller holds the pools to that, with `libraries.thread_count`.
    burst_seconds: the call is repeated for about this long. From 160 us up, a sample is the mean of one such burst.
    """

    def __init__(self, call: Callable[[], object], threads: int = 1, burst_seconds: float = BURST_SECONDS) -> None:
        self.threads = threads
        self.candidate = Candidate([[Timer(call)]], [1], monitor=Monitor(threads), burst_seconds=burst_seconds)

    def sample(self) -> Reading:
        """The seconds of one call, after a warm-up, without the time that other programs held the core."""
        with libraries.kept_apart(self.threads):
            (seconds,) = self.candidate.sample()
        return self.candidate.latest._replace(seconds=seconds)
