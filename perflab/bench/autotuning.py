"""The conditions of a benchmark, lent to the autotuner, so that a candidate is chosen as it will be measured."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from perflab import autotune
from perflab.bench import libraries
from perflab.bench.hardware import probes, processor
from perflab.bench.timing.sampler import Sampler
from perflab.model import Call, Case
from perflab.worker import task

MAX_SPARE_BYTES = 32 << 20  # beside more data than this, fetching the code costs nothing


def conditions(cases: Sequence[Case]) -> autotune.Conditions:
    """Of one case, or of a network's layers, which are cold once a pass outgrows the caches."""
    threads = cases[0].threads
    pass_bytes = sum(case.cost.working_set_bytes for case in cases)
    is_cold = cases[0].cache == "cold" or (len(cases) > 1 and pass_bytes > max(processor.caches().values()))
    has_spare = len(cases) == 1 and pass_bytes <= MAX_SPARE_BYTES
    evictor = cache(partial(probes.evictor, threads))  # its filler is made only if something is tuned

    def wait_for_others() -> None:
        if threads > 1:
            libraries.wait_for_idle_pools()

    def flush_cache(fetch_code: Callable[[], object] | None) -> None:
        evictor()()
        wait_for_others()
        if fetch_code:
            fetch_code()

    def sampler(call: Call, spare: autotune.Spare) -> autotune.Sampler:
        timer = Sampler(call, threads)
        if is_cold:
            timer.candidate.repeatable = False
            # In a pass, other layers bring back the library's common code, as its empty call does.
            timer.candidate.before_burst = partial(flush_cache, spare() if has_spare else call.empty)

        def sample() -> float:
            task.restart_timeout()
            wait_for_others()
            return timer.sample().seconds

        return sample

    return autotune.Conditions(f"{'cold' if is_cold else 'hot'}, threads={threads}", sampler)
