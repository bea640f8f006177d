"""How `race` times: its arguments, its one clock, fresh data, threads, and the work that it counts."""

import pickle
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numba import njit, prange

import perflab
from perflab import memory
from perflab.bench.hardware import limits, processor
from perflab.bench.traffic import arithmetic, traffic
from perflab.runner.racing import Given

X = np.random.default_rng(0).random(1000)


def race(functions, *given, **options):
    return perflab.race(functions, *given, **{"isolate": False, "progress": False, "budget": 0.002, **options})


@njit
def doubled(x):
    return x * 2


@njit
def double(x):
    x *= 2


@pytest.mark.parametrize(
    ("function", "args"), [(np.add, (X, X + 1)), (np.add, [X, X + 1]), (np.sum, X), (sum, X.tolist())]
)
def test_args_need_no_setup_nor_a_comma(function, args):
    (row,) = race([function], args=args).rows
    assert (row.status, row.shape) == ("ok", (1000,))
    assert row.limit_seconds > 0 and row.working_set_bytes == (24_000 if function is np.add else 8000)


def test_args_reach_the_worker_with_their_strides():
    (sent,) = pickle.loads(pickle.dumps(Given(X[::-3], [np.sum])))(None)
    assert sent.strides == (-24,) and (sent == X[::-3]).all()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "`args=.*`setup` and `sizes`"),
        ({"setup": np.ones}, "both `setup` and `sizes`"),
        ({"setup": (X,)}, "give arguments as `args="),
        ({"args": X, "sizes": [1]}, "not both"),
        ({"args": X, "ops": "many"}, "`ops` must be a number"),
        ({"args": X, "bytes": lambda n: -n}, "`bytes` must be a number"),
    ],
)
def test_bad_arguments_are_explained(given, words):
    with pytest.raises((TypeError, ValueError), match=words):
        race([np.sum], **given)


def test_rivals_share_one_clock():
    def native(*functions):
        return [row.native for row in race(dict(enumerate(functions)), args=X).rows if row.samples]

    assert native(doubled, doubled) == [True, True]
    assert native(doubled, doubled.py_func) == [False, False]
    assert native(doubled, njit(lambda x, by=2: x * by)) == [False, False]
    assert native(doubled, lambda x: x * 3) == [True]  # a wrong function has no say


@pytest.mark.parametrize("given", [None, (8000, 8000)])
def test_an_array_changed_in_place_counts_once(given):
    (row,) = race([double], args=X, bytes=given).rows
    assert (row.working_set_bytes, row.bytes) == (8000, 16_000 if given else 8000)
    assert row.limit_seconds == pytest.approx(8000 / limits.remembered().bandwidth(8000, 0, 1))


@pytest.mark.parametrize(
    ("arguments", "returned", "counts"),
    [
        ((X, X, 3), 1.0, (8000, 0)),
        ((X,), (X[::2], X + 1), (8000, 8000)),
        ((np.broadcast_to(X, (50, 1000)),), None, (8000, 0)),
        (({"a": [X]}, "text"), [1, 2], (8004, 16)),
        ((pd.DataFrame({"a": X, "b": X}),), None, (16_000, 0)),
    ],
)
def test_traffic_counts_each_array_once(arguments, returned, counts):
    assert traffic(arguments, (), returned) == counts


def test_ops_are_set_against_the_peak_of_the_arguments_dtype(monkeypatch):
    assert [arithmetic((X.astype(kind), X[:5])) for kind in ("f4", "f8", "i1", "i4")] == ["f32", "f64", "int8", None]
    machine = replace(perflab.machine(), busy=False)
    monkeypatch.setattr(limits, "remembered", lambda: machine)
    monkeypatch.setattr(limits, "improved", lambda *_: machine)
    assert race([np.sin], args=X, ops=50_000).rows[0].limit_seconds == 50_000 / machine.peak("f64")


def test_the_memory_guard_needs_no_count_of_bytes(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 50 << 20)
    small, large = race([np.sum], np.ones, [10, 1 << 21]).rows
    assert (small.status, large.status, "of memory" in large.message) == ("ok", "skipped", True)
    with pytest.raises(ValueError, match="of memory"):
        race([np.sum], args=np.ones(1 << 21))


def remembering(seen):
    """Stands in for a branch predictor, on any CPU."""

    def total(x):
        if (key := x.tobytes()) not in seen:
            seen.add(key)
            time.sleep(0.003)
        return x.sum()

    return total


@pytest.mark.parametrize("given", [{"args": X}, {"setup": np.random.default_rng(0).random, "sizes": [1000]}])
def test_a_learnt_input_is_replaced_by_fresh_ones_for_every_rival(given):
    results = race([np.sum, remembering(set())], **given)
    assert results.table.fresh.all() and results.rows[1].seconds > 0.0029 > results.rows[1].learnt_seconds
    assert "on fresh data" in results.verdict


def test_run_too_times_a_learnt_input_afresh():
    seen = remembering(set())
    cases = perflab.sweep("relu", dtype="f32", shape=1000)
    (row,) = perflab.run(cases, lambda x: (seen(x), np.maximum(x, 0))[1], isolate=False, budget=0.002).rows
    assert row.fresh and row.seconds > 0.0029


@pytest.mark.skipif(processor.cores() == 1, reason="needs two cores")
def test_a_parallel_function_is_raced_on_one_thread_and_on_all():
    @njit(parallel=True)
    def spread(x):
        out = np.empty_like(x)
        for i in prange(x.size):
            out[i] = x[i] * 2
        return out

    functions, x = {"serial": doubled, "wrapped": lambda x: spread(x)}, np.ones(100_000)
    rows = race(functions, args=x).rows
    assert [(row.threads, row.parallel) for row in rows] == [(1, False), (1, True), *[(processor.cores(), False)] * 2]
    assert "wrapped can run in parallel but had 1 thread" in race(functions, args=x, threads=1).verdict
    assert len(race([doubled], args=x)) == 1


def test_a_loop_whose_result_is_unused_is_said_to_be_optimised_away():
    @njit
    def unused(x):
        total = 0.0
        for i in range(x.size):
            total += x[i] ** 2

    assert "optimised away" in race([unused], args=X).verdict
