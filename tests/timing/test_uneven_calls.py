"""A median hides a few slow calls, so their mean is kept and said."""

from itertools import count

import pytest

from perflab import Results
from perflab.bench.row import Row
from perflab.bench.timing.preemption import Reading
from perflab.bench.timing.sampling import Candidate


class Flushing:
    """Calls of 1 ms, of which one in so many takes 101."""

    def __init__(self, period):
        self.seconds = (0.101 if call % period == 0 else 0.001 for call in count(1))

    def __call__(self, calls):
        return 0.001 * calls

    def read(self, calls, monitor):
        return Reading(sum(next(self.seconds) for _ in range(calls)))


@pytest.mark.parametrize(("period", "mean"), [(10, 0.01), (90, float("nan"))])
def test_slow_calls_count_unless_they_are_too_few_to_tell_from_a_stall(period, mean):
    candidate = Candidate([[Flushing(period)]], [1])
    for _ in range(200):
        candidate.samples.append(candidate.sample())
    assert candidate.uneven_mean == pytest.approx(mean, rel=0.1, nan_ok=True)


def test_the_verdict_gives_the_mean_and_what_was_not_counted():
    row = Row(
        0, "", "race", "", "", (9,), {}, "batched", seconds=1e-3, mean_seconds=0.01, limit_seconds=1e-5, bound="L1"
    )
    assert Results([row]).verdict == (
        "batched takes 1.00 ms: at 1% of L1 bandwidth (arithmetic was not counted), "
        "but some calls are far slower (batched takes 10.0 ms on average)."
    )
