"""A quick sample of tests/benchmarks/mutation.py."""

import pytest

from tests.mutation.mutants import examine
from tests.mutation.right_functions import FUNCTIONS

SAMPLE = [right for right in FUNCTIONS if right.loops.__name__ in ("sigmoid", "dot", "running_sum", "scale")]


@pytest.mark.parametrize("right", SAMPLE, ids=lambda right: right.loops.__name__)
def test_plain_mutants_are_refused_and_right_rewrites_are_timed(right):
    trials = list(examine(right, seed=1, exponents=[(2, 2), (4, 5)], mutants_each=1, dtypes=["float32"]))
    timed = [trial for trial in trials if trial.status in ("ok", "inexact")]
    assert [trial for trial in trials if trial.is_right and trial not in timed] == []
    assert [trial for trial in timed if trial.roundings > 100] == []
    assert len(trials) - len(timed) >= 6 and len(timed) >= 4
