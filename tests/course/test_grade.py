import json

import nbformat
import numpy as np
import pytest
from numba import njit

import perflab
from perflab.views.grading import Grade, marks


def in_numpy(x):
    return np.maximum(x, 0)


def is_two(answer):
    assert answer() == 2, "<b>not two</b>"


def test_a_test_function_decides_and_its_message_stays_text():
    assert perflab.grade(lambda: 2, is_two).ok
    failed = perflab.grade(lambda: 3, is_two)
    assert not failed.ok
    assert "&lt;b&gt;not two" in failed.html() and "<b>not two" not in failed.html()


def test_an_answer_that_raises_is_a_failed_grade():
    assert "ZeroDivisionError" in repr(perflab.grade(lambda: 1 / 0, is_two))


def test_a_test_that_returns_its_verdict_cannot_pass_a_wrong_answer():
    with pytest.raises(TypeError, match="must assert"):
        perflab.grade(lambda: 3, lambda answer: answer() == 2)


def test_a_wrong_kernel_gets_its_failing_case_and_no_time():
    result = perflab.grade(lambda x: np.abs(x), "relu", tiers=(1e-9, 1e-8, 1e-7))
    assert not result.ok and not result.tier and np.isnan(result.speedup)
    assert "Smallest failing case: relu f32" in repr(result)


def test_a_kernel_that_is_wrong_only_on_the_timed_case_fails():
    result = perflab.grade(lambda x: np.maximum(x, int(x.size == 777)), "relu", shape=777, tiers=(1, 2, 3))
    assert result.verdict.ok and not result.ok
    assert "relu f32 777: wrong" in repr(result)


def test_a_kernel_cannot_pass_by_leaving_out_a_parameter():
    result = perflab.grade(in_numpy, "relu", dtype="qs8", zero_point=3)
    assert not result.ok and "takes no `zero_point`" in repr(result)


def test_a_slow_kernel_passes_but_a_library_call_has_no_loop():
    slow = perflab.grade(in_numpy, "relu", shape=100, tiers=(1e7, 1e8, 1e9))
    assert slow.ok and slow.tier == "" and slow.speedup > 0
    unread = perflab.grade(in_numpy, "relu", shape=100, vectorised=True, tiers=(1e-9, 1e-8, 1e-7))
    assert not unread.ok and unread.tier == ""
    assert "Numba function" in repr(unread)


def test_a_typing_error_is_a_failed_grade():
    @njit
    def mistyped(x, out):
        out[0] = x.no_such_thing

    assert "no_such_thing" in repr(perflab.grade(mistyped, "relu"))


@pytest.mark.parametrize(("speedup", "tier"), [(0.9, ""), (1, "bronze"), (3.9, "silver"), (4, "gold"), (np.nan, "")])
def test_tiers(speedup, tier):
    assert Grade("f", [(True, "")], speedup=speedup, tiers={"bronze": 1, "silver": 2, "gold": 4}).tier == tier


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("relu", {"tiers": (1, 2)}, "three rising"),
        ("relu", {"tiers": (3, 2, 1)}, "three rising"),
        ("relu", {"tiers": 2}, "three rising"),
        ("relu", {"tiers": (1, 2, 3), "baseline": "fastest"}, "unknown kernel"),
        ("relu", {"tiers": (1, 2, 3), "baseline": lambda x: -x}, "the baseline <lambda> has no time"),
        ("rleu", {}, "unknown operator"),
        ("relu", {"vectorized": True}, "vectorized"),
        (is_two, {"tiers": (1, 2, 3)}, "for an operator"),
    ],
)
def test_a_badly_set_exercise_raises(task, options, message):
    with pytest.raises(ValueError, match=message):
        perflab.grade(in_numpy, task, **options)


def test_marks_reads_a_saved_notebook(tmp_path):
    outputs = []
    for answer in (lambda: 2, lambda: 3):
        data, metadata = perflab.grade(answer, is_two)._repr_mimebundle_()
        json.dumps(metadata, allow_nan=False)
        outputs.append(nbformat.v4.new_output("display_data", data, metadata=metadata))
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs)]), tmp_path / "a.ipynb")
    assert list(marks(tmp_path / "a.ipynb").ok) == [True, False]
