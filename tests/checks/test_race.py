import numpy as np
import pytest
from numba import njit, typed

import perflab
from perflab.checks.agreement import Agreement
from perflab.checks.observation import observe


def race(functions, setup, sizes=(100,), **options):
    return perflab.race(functions, setup, sizes, **{"isolate": False, "progress": False, "budget": 0.005, **options})


def statuses(results):
    return {row.kernel: row.status for row in results.rows}


def noise(n):
    return np.random.default_rng(0).standard_normal(n, np.float32)


@njit
def looped(x):
    total = np.float32(0)
    for value in x:
        total += value
    return total


def test_agreeing_functions_are_timed_in_the_worker_and_the_others_are_not(tmp_path):
    functions = {"numpy": np.sum, "looped": looped, "short": lambda x: x[1:].sum(), "raises": lambda x: 1 / 0}
    results = race(functions, noise, [10, 10_000], bytes=lambda n: 4 * n, ops=lambda n: n, isolate=True)
    assert statuses(results) == {"numpy": "ok", "looped": "ok", "short": "wrong", "raises": "error"}
    table = results.table.set_index(["kernel", "working_set_bytes"])
    assert table.bytes_per_second["looped", 40_000] > 0 and table.limit_fraction["looped", 40_000] > 0
    assert table.seconds["short"].isna().all()
    results.save(tmp_path / "race.json")
    assert statuses(perflab.load(tmp_path / "race.json")) == statuses(results)


@pytest.mark.parametrize("make", [noise, lambda n: noise(n).tolist()])
def test_an_in_place_sort_never_meets_its_own_output(make):
    met_sorted = []

    def in_place(x):
        met_sorted.append(list(x) == sorted(x))
        x.sort()

    assert statuses(race([np.sort, in_place], make)) == {"sort": "ok", "in_place": "ok"}
    assert len(met_sorted) > 5 and not any(met_sorted)


def test_what_cannot_be_restored_is_refused():
    (row,) = race([sum], lambda n: iter(range(n))).rows
    assert row.status == "skipped" and "cannot be restored" in row.message


def test_numba_lists_can_be_arguments():
    assert statuses(race([sum, looped], lambda n: typed.List(range(n)))) == {"sum": "ok", "looped": "ok"}


def test_a_given_reference_judges_the_first_function_too():
    functions = {"off": lambda n: n * n, "right": lambda n: n * (n - 1) // 2}
    assert statuses(race(functions, int, reference=lambda n: sum(range(n)))) == {"off": "wrong", "right": "ok"}
    unchecked = race(functions, int, check=False)
    assert statuses(unchecked) == {"off": "ok", "right": "ok"}
    assert "No result was checked" in unchecked.verdict


@pytest.mark.parametrize(
    ("expected", "result", "complaint"),
    [
        ((1, np.ones(3)), (1, [1, 1, 1]), ""),
        ((1, np.ones(3)), (1, [1, 2, 1]), "result[1][1]: expected 1.0, got 2"),
        (np.ones((2, 2)), [[1, 1], [1, 1]], ""),
        (np.ones(3), np.ones((3, 1)), "shape"),
        (2**62, 2**62 + 1, "expected"),
        (10**30, 10**30, ""),
        (1.0, 1.0 + 1e-15, ""),
        (1.0, 1.0 + 1e-9, "tolerance"),
        ([np.nan, np.inf], [np.nan, np.inf], ""),
        (np.nan, 1.0, "expected nan"),
        (np.inf, 1e308, "expected inf"),
        (1j, 1j + 1e-3, "expected"),
        ({"a": 1, "b": "x"}, {"b": "x", "a": 1}, ""),
        ({"a": 1}, {"b": 1}, "lacks the expected key 'a'"),
        ("text", "test", "expected 'text'"),
        ("a\0", "a", "expected"),
        (["a", 1], ["a", "1"], "expected"),
        ("1", 1, "expected"),
        ({1, 2}, {2, 1}, ""),
        ([[1], [2, 3]], [[1], [2]], "shape"),
    ],
)
def test_agreement(expected, result, complaint):
    message = Agreement(lambda: expected, ()).compare(observe(lambda: result, ())).message
    assert complaint in message and bool(message) == bool(complaint)


def test_tolerances_can_be_given():
    functions = {"exact": lambda n: 1.0, "near": lambda n: 1.005, "last bit": lambda n: 1 + 2**-52}
    assert list(statuses(race(functions, int, rtol=1e-2)).values()) == ["ok", "ok", "ok"]
    assert list(statuses(race(functions, int, rtol=1e-3)).values()) == ["ok", "wrong", "ok"]
    assert list(statuses(race(functions, int, rtol=0)).values()) == ["ok", "wrong", "wrong"]


@pytest.mark.parametrize(
    ("functions", "sizes", "complaint"), [([], [1], "no functions"), (["sum"], [1], "callable"), ([sum], [], "empty")]
)
def test_bad_input_is_refused(functions, sizes, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        race(functions, noise, sizes)
