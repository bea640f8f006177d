"""Our kernels take the same check as a user's, and meet tighter bounds besides."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from numba.core import event
from numpy.testing import assert_array_equal

import perflab
from perflab.checks.problems import problem
from perflab.model import QUANTISED, Skip, call_with
from perflab.operators import OPERATORS

KERNELS = [
    pytest.param(operator, kernel, dtype, id=f"{operator.name}-{dtype}-{kernel.name}")
    for operator in OPERATORS.values()
    for dtype in operator.dtypes
    for kernel in operator.kernels
    if not kernel.peer and not (kernel.name in ("register-tile", "packing") and dtype in QUANTISED)
]
TUNED = [each for each in KERNELS if each.id.endswith("tuned")]


def compute(kernel, case):
    inputs, out = problem(case)
    expected = call_with(case.operator.reference, inputs, {**case.arguments, "out": out.copy()})
    kernel.prepare(case, inputs, out)()
    return out, expected


@pytest.mark.parametrize(("operator", "kernel", "dtype"), KERNELS)
def test_check_passes(operator, kernel, dtype):
    verdict = perflab.check(kernel, operator, dtype, list(operator.layouts), isolate=False, guard_pages=True)
    verdict.raise_for_failures()


@pytest.mark.parametrize(("operator", "kernel", "dtype"), [each for each in KERNELS if each.id.startswith("global")])
def test_pooling_grid_within_our_own_bounds(operator, kernel, dtype):
    for layout in operator.layouts:
        for shape, params in operator.grid(dtype, layout):
            case = operator.case(dtype, layout, shape, **params)
            out, expected = compute(kernel, case)
            relative = (1e-6 if layout == "nhwc" else 1e-5) * expected
            bound = 0.501 if dtype in QUANTISED else np.spacing(out) if dtype == "f16" else relative
            assert (np.abs(out - expected) <= bound).all(), case


@pytest.mark.parametrize(("operator", "kernel", "dtype"), TUNED)
def test_a_new_shape_compiles_nothing(operator, kernel, dtype):
    params = {"window": 1} if "window" in operator.parameters_for(dtype) else {}
    compute(kernel, operator.case(dtype, **params))
    with event.install_recorder("numba:compile") as compiles:
        for layout in operator.layouts:
            for sizes in ((1, 1, 1, 1), (3, 1, 9, 2), (17, 5, 1, 1), (1, 40, 30, 70)):
                compute(kernel, operator.case(dtype, layout, sizes[: len(operator.axes)], **params))
    assert not compiles.buffer


@pytest.mark.parametrize("kernel", [each for each in OPERATORS["relu"].kernels if not each.peer], ids=lambda k: k.name)
def test_relu_on_every_half(kernel):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    out = np.empty_like(x)
    kernel.prepare(OPERATORS["relu"].case("f16", shape=x.size), (x,), out)()
    kept = np.isnan(x) | (x > 0)
    assert_array_equal(out.view(np.uint16), np.where(kept, x.view(np.uint16), 0))


@pytest.mark.parametrize("name", ["cts_small", "cts_medium1", "cts_medium2", "real_data"])
@pytest.mark.parametrize("kernel", [each for each in OPERATORS["bnnm"].kernels if not each.peer], ids=lambda k: k.name)
def test_public_bnnm_vectors(kernel, name):
    if not (folder := os.environ.get("PERFLAB_BNNM_DATA")):
        pytest.skip("PERFLAB_BNNM_DATA does not name the folder of public BNNM vectors")
    vector = json.loads((Path(folder) / f"{name}.json").read_text())
    a, b = np.uint8(vector["a"]), np.uint8(vector["b"])
    params = {key: vector[key] for key in ("a_offset", "b_offset", "c_offset")} | {"c_mult": vector["c_mult_int"]}
    case = OPERATORS["bnnm"].case(shape=[vector[axis] for axis in "mnk"], **params)
    out = case.operator.output(case)
    kernel.prepare(case, (a, b), out)()
    assert_array_equal(out, vector["expected"])
    assert_array_equal(case.operator.reference(a, b, **params), vector["expected"])


def test_a_rung_that_lacks_a_case_says_why():
    case = OPERATORS["gemm"].case("qu8")
    with pytest.raises(Skip, match="for floats"):
        compute(next(each for each in case.operator.kernels if each.name == "packing"), case)
