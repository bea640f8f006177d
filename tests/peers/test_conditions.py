"""A benchmark's conditions, as the autotuner gets them."""

from dataclasses import replace

import pytest

from perflab.bench import autotuning
from perflab.cases import sweep
from perflab.model import Call

(SMALL,) = sweep("relu", "f32", shape=100)
(LARGE,) = sweep("relu", "f32", shape=10**9)


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ([SMALL], ["call", "call", "call"]),
        ([SMALL, SMALL], ["call", "call", "call"]),
        ([replace(SMALL, cache="cold")], ["flush", "spare", "call"]),
        ([replace(LARGE, cache="cold")], ["flush", "empty", "call"]),
        ([SMALL, LARGE], ["flush", "empty", "call"]),
    ],
)
def test_a_candidate_is_as_cold_as_its_case_will_be(cases, expected, monkeypatch):
    events = []
    monkeypatch.setattr(autotuning.probes, "evictor", lambda threads: Call(events.append, ("flush",)))
    call = Call(events.append, ("call",), empty=Call(events.append, ("empty",)))
    sample = autotuning.conditions(cases).sampler(call, lambda: Call(events.append, ("spare",)))
    assert sample() > 0
    assert events[-3:] == expected


def test_a_winner_is_not_carried_over_to_other_conditions():
    passes = ([SMALL], [replace(SMALL, cache="cold")], [replace(SMALL, threads=2)])
    assert len({autotuning.conditions(cases).name for cases in passes}) == 3
