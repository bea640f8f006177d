import itertools

import numpy as np
import pytest

from perflab.cases import sweep, workload


def test_lists_sweep_and_tuples_and_strings_are_one_value():
    cases = sweep("max_pool", dtype=["f32", "qu8"], shape=[(1, 8, 8, 3), "1x9x9x3"], window=[(2, 3), "5x5"], stride=2)
    found = {(case.dtype, case.shape[1], case.params["window"], case.params["stride"]) for case in cases}
    assert len(cases) == 8
    assert found == set(itertools.product(["f32", "qu8"], [8, 9], [(2, 3), (5, 5)], [(2, 2)]))


@pytest.mark.parametrize("sizes", [[10, 20], range(10, 21, 10), np.array([1e1, 2e1]), ["1e1", "20"], iter([10, 20])])
def test_sizes_come_in_any_sequence(sizes):
    assert [case.shape for case in sweep("relu", shape=sizes)] == [(10,), (20,)]


def test_conditions_sweep():
    cases = sweep("relu", shape=64, threads=[1, 2], cache=["hot", "cold"], misalign=4)
    assert [(c.threads, c.cache, c.misalign) for c in cases] == list(itertools.product([1, 2], ["hot", "cold"], [4]))


def test_a_parameter_goes_to_the_dtypes_that_take_it():
    cases = sweep("relu", dtype=["f32", "qu8"], shape=8, zero_point=[3, 4])
    assert [(case.dtype, case.params.get("zero_point")) for case in cases] == [("f32", None), ("qu8", 3), ("qu8", 4)]


@pytest.mark.parametrize(
    ("operator", "settings", "message"),
    [
        ("rellu", {}, "rellu.*relu"),
        ("relu", {"dtype": "f64"}, "f64.*f32"),
        ("relu", {"shape": []}, "empty list"),
        ("relu", {"windw": 3}, "windw"),
        ("relu", {"threads": 0}, "threads must be"),
        ("relu", {"cache": "warm"}, "hot, cold"),
        ("relu", {"value_range": (1, 0)}, "value_range"),
        ("gemm", {"shape": [4, 5, 6]}, 'as one value it is "4, 5, 6"'),
        ("max_pool", {"window": [3, 3]}, '"3x3"'),
        ("relu", {"shape": range(10**5), "threads": [1, 2]}, "200,000 cases is over the limit of 100,000"),
        ("relu", {"shape": range(10**30)}, "over the limit of 100,000"),
        ("relu", {"shape": itertools.count(1)}, "over the limit of 100,000"),
    ],
)
def test_bad_sweeps_name_the_cause(operator, settings, message):
    with pytest.raises(ValueError, match=message):
        sweep(operator, **settings)


def test_cases_are_a_workload():
    cases = sweep("relu", shape=[1, 2])
    assert workload(cases).passes() == [[0], [1]]
    assert workload(cases[0]).cases == cases[:1]
    with pytest.raises(TypeError, match="a workload is"):
        workload([1, 2])
    with pytest.raises(ValueError, match=r"goglenet.*googlenet"):
        workload("goglenet")
