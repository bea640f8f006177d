"""Every variant is checked, not only those that happen to win on this machine."""

import os
import platform
import subprocess
import sys
import warnings
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from perflab.cases import sweep
from perflab.measure.correctness.checks import Checker, problem
from perflab.model import Call, Skip
from perflab.operators import OPERATORS
from perflab.peers import variants

ALL = ["f32", "f16", "qu8", "qs8"]
IMAGES = ["nhwc", "nchw"]
WINDOWS = [
    {"window": 3},
    {"window": (2, 5), "stride": (2, 3), "padding": (1, 2)},
    {"window": 3, "padding": 1},
    {"window": (3, 2), "dilation": (2, 3), "padding": (2, 0)},
    {"window": (2, 1), "stride": 3},
]


def pooling(name, dtypes):
    return [case for settings in WINDOWS for case in sweep(name, dtypes, IMAGES, (2, 9, 11, 5), **settings)]


CASES = {
    "relu": sweep("relu", ALL, shape=[1, 20_001]) + sweep("relu", ["qu8", "qs8"], shape=99, zero_point=17),
    "global_average_pool": [
        *sweep("global_average_pool", ALL, IMAGES, [(1, 7, 7, 19), (3, 1, 5, 2)]),
        *sweep("global_average_pool", ALL[:2], IMAGES, (2, 3, 3, 19), clamp=(0.05, 0.5)),
        *sweep("global_average_pool", ALL[2:], IMAGES, (2, 3, 3, 19), clamp=(5, 125)),
        *sweep("global_average_pool", ALL[2:], IMAGES, (2, 3, 3, 19), input_quant=(0.5, 3), output_quant=(0.5, 3)),
        *sweep("global_average_pool", ALL, "nhwc", (2, 3, 3, 19), input_stride=23, output_stride=[None, 29]),
    ],
    "sum_pool": pooling("sum_pool", ALL[:2]),
    "average_pool": pooling("average_pool", ALL[:2]),
    "max_pool": pooling("max_pool", ALL),
    "gemm": [
        *sweep("gemm", ALL, ["nn", "nt", "tn", "tt"], (13, 19, 70), weights=["plain", "packed"]),
        *sweep("gemm", ALL, ["nn", "tt"], [(1, 9, 33), (9, 1, 33), (9, 5, 1)]),
        *sweep("gemm", ALL[:2], "nt", (5, 7, 9), alpha=-1.5, beta=[0, 0.5]),
        *sweep("gemm", ALL[2:], "nt", (5, 7, 40), a_quant=(0.02, 9), b_quant=(0.01, 100), weights=["plain", "packed"]),
        *sweep("gemm", "qu8", "nn", (5, 7, 40), b_quant=(0.01, 128), weights="packed"),
    ],
    "bnnm": [
        *sweep("bnnm", shape=[(5, 7, 40), (5, 7, 300)], a_offset=120, b_offset=131, c_offset=99_000, c_mult=2500),
        *sweep("bnnm", shape=(5, 7, 40), a_offset=1, b_offset=1, c_offset=1, c_mult=1, weights=["plain", "packed"]),
    ],
}
PEERS = [
    pytest.param(name, kernel, id=f"{name}-{kernel.name}")
    for name, operator in OPERATORS.items()
    for kernel in operator.kernels
    if kernel.peer and find_spec(kernel.requires or "numpy")
]


def peer(operator, name):
    (kernel,) = (kernel for kernel in OPERATORS[operator].kernels if kernel.name == name)
    pytest.importorskip(kernel.requires or "numpy")
    return kernel


def supported_dtypes(name, kernel):
    return set(OPERATORS[name].dtypes) - ({"f16"} if (name, kernel.name) == ("max_pool", "litert") else set())


def ran_and_was_right(kernel, prepare, case):
    inputs, out = problem(case)
    checker = Checker(case, inputs, out)
    try:
        with warnings.catch_warnings(action="ignore"):
            call = prepare(case, inputs, out)
    except Skip:
        return False
    outcome = checker.verify(kernel, call)
    assert outcome.status in (("ok",) if case.dtype == "f32" else ("ok", "inexact")), (str(case), prepare, outcome)
    return True


@pytest.mark.parametrize(("name", "kernel"), PEERS)
def test_every_variant_is_right(name, kernel):
    if not isinstance(kernel.prepare, variants.Peer):
        assert all(ran_and_was_right(kernel, kernel.prepare, case) for case in CASES[name])
        return
    served = {
        case
        for variant in kernel.prepare.variants
        for case in CASES[name]
        if ran_and_was_right(kernel, lambda *args, variant=variant: kernel.prepare.usable(variant, *args), case)
    }
    assert {case.dtype for case in served} >= supported_dtypes(name, kernel)


@pytest.mark.parametrize(("name", "kernel"), PEERS)
def test_a_peer_has_an_empty_call_and_prints_nothing(name, kernel, capfd):
    for dtype in supported_dtypes(name, kernel):
        case = replace(next(case for case in CASES[name] if case.dtype == dtype and case.layout != "nn"), threads=2)
        call = kernel.prepare(case, *problem(case))
        call.empty()
    assert capfd.readouterr() == ("", "")


def test_the_fastest_variant_wins_and_is_remembered(monkeypatch):
    clock, prepared = [0.0], []

    def taking(seconds):
        def variant(case, inputs, out):
            variants.need(seconds)
            prepared.append(seconds)
            return Call(lambda: clock.append(clock[-1] + seconds) or seconds)

        return variant

    monkeypatch.setattr(variants, "perf_counter", lambda: clock[-1])
    kernel = variants.Library("fake", "").kernel(taking(3e-6), taking(0), taking(1e-6), taking(2e-6))
    (case,) = sweep("relu", shape=100)
    assert kernel.prepare(case, *problem(case))() == 1e-6
    prepared.clear()
    assert kernel.prepare(case, *problem(case))() == 1e-6
    assert prepared == [1e-6]


def test_a_variant_that_this_build_lacks_is_an_error_only_if_no_other_works():
    def missing(case, inputs, out):
        raise AttributeError("no such function")

    (case,) = sweep("relu", shape=100)
    library = variants.Library("fake", "")
    assert library.kernel(missing, lambda *_: Call(lambda: 7)).prepare(case, *problem(case))() == 7
    with pytest.raises(AttributeError, match="no such function"):
        library.kernel(missing).prepare(case, *problem(case))


def test_racing_variants_keeps_an_output_that_is_also_an_input():
    (case,) = sweep("gemm", shape=(3, 4, 5), beta=2)
    inputs, out = problem(case)
    before = out.copy()
    peer("gemm", "numpy").prepare(case, inputs, out)
    np.testing.assert_array_equal(out, before)


@pytest.mark.parametrize("name", ["torch", "onnxruntime", "litert"])
def test_plain_weights_are_not_packed_beforehand(name, monkeypatch):
    kernel = peer("gemm", name)
    if name == "litert":  # it owns its buffers, so look at how the model is built
        monkeypatch.setattr("perflab.peers.litert_model.Model.constant", None)
    for case in sweep("gemm", ALL, "nt", (8, 8, 8)):
        for variant in kernel.prepare.variants:
            (a, b), out = problem(case)
            try:
                call = variant(case, (a, b), out)
            except Skip:
                continue
            if name != "litert":
                b[...] = b[::-1].copy()
            assert Checker(case, (a, b), out).verify(kernel, call).status in ("ok", "inexact"), (case, variant)


def test_stand_ins_are_labelled_and_lacks_are_explained():
    (case,) = sweep("bnnm", shape=(4, 4, 4))
    assert peer("bnnm", "numpy").prepare(case, *problem(case)).stand_in is None
    assert peer("bnnm", "onnxruntime").prepare(case, *problem(case)).stand_in.label == "QLinearMatMul"
    (case,) = sweep("max_pool", shape=(1, 8, 8, 1), window=2, dilation=2)
    with pytest.raises(Skip, match="no dilated pooling"):
        peer("max_pool", "litert").prepare(case, *problem(case))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 saturates")
def test_products_that_saturate_without_vnni_are_not_used():
    peer("gemm", "torch")
    code = """if True:
        from perflab.cases import sweep
        from perflab.measure.correctness.checks import Checker, problem
        for case in sweep("gemm", ["qu8", "qs8"], "nn", (64, 64, 256), weights="packed"):
            (torch,) = (kernel for kernel in case.operator.kernels if kernel.name == "torch")
            inputs, out = problem(case)
            print(Checker(case, inputs, out).verify(torch, torch.prepare(case, inputs, out)).status)"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["ok", "ok"]
