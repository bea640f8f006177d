"""Samples of one prepared call, for a caller that keeps its own schedule."""

from collections.abc import Callable

from perflab.bench import libraries
from perflab.bench.timing.preemption import Monitor, Reading
from perflab.bench.timing.sampling import Candidate, burst_seconds
from perflab.bench.timing.timer import Timer


class Sampler:
    """Times a `Call`, or any function of no arguments, that has been called once already.

    threads: how many the call may use. The caller holds the pools to that, with `libraries.thread_count`.
    """

    def __init__(self, call: Callable[[], object], threads: int = 1) -> None:
        self.threads = threads
        self.candidate = Candidate([[Timer(call)]], [1], monitor=Monitor(threads), burst_seconds=burst_seconds(threads))

    def sample(self) -> Reading:
        """The seconds of one call, after a warm-up, without the time that other programs held the core."""
        with libraries.kept_apart(self.threads):
            (seconds,) = self.candidate.sample()
        return self.candidate.latest._replace(seconds=seconds)
