"""Every variant is checked, not only those that happen to win on this machine."""

import ctypes
import os
import platform
import subprocess
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from perflab import autotune
from perflab.buffers import place
from perflab.cases import sweep
from perflab.checks.checker import Checker
from perflab.checks.problems import problem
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
    {"window": (4, 3), "stride": (1, 2), "dilation": (2, 1), "padding": (1, 1)},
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
        (variant, case.dtype)
        for variant in kernel.prepare.variants
        for case in CASES[name]
        if ran_and_was_right(kernel, lambda *args, variant=variant: kernel.prepare.usable(variant, *args), case)
    }
    assert {dtype for _, dtype in served} >= supported_dtypes(name, kernel)
    if name not in ("gemm", "bnnm"):  # some of their variants are for other CPUs
        unused = set(kernel.prepare.variants) - {variant for variant, _ in served}
        assert all(name != "sum_pool" and "convolution" in variant.__name__ for variant in unused)


@pytest.mark.parametrize(("name", "kernel"), PEERS)
def test_a_peer_has_an_empty_call_and_prints_nothing(name, kernel, capfd):
    for dtype in supported_dtypes(name, kernel):
        case = replace(next(case for case in CASES[name] if case.dtype == dtype and case.layout != "nn"), threads=2)
        call = kernel.prepare(case, *problem(case))
        call.empty()
    assert capfd.readouterr() == ("", "")


def test_a_variant_is_chosen_anew_for_other_threads_caches_and_alignment():
    speeds = {}

    def variant(name):
        return lambda case, inputs, out: Call(lambda: name)

    kernel = variants.Library("fake", "").kernel(variant("first"), variant("second"))
    (case,) = sweep("relu", shape=100)

    def chosen(case):
        (x,), out = problem(case)
        return kernel.prepare(case, (place(x, case.misalign),), place(out, case.misalign))()

    with autotune.under(autotune.Conditions("invented", lambda call, spare: lambda: speeds[call()])):
        speeds.update(first=1, second=2)
        assert chosen(case) == "first"
        speeds.update(first=2, second=1)
        assert chosen(case) == "first"
        for change in ({"threads": 2}, {"cache": "cold"}, {"misalign": 4}):
            assert chosen(replace(case, **change)) == "second"


@pytest.mark.parametrize("layout", IMAGES)
@pytest.mark.parametrize("window", [2, 7, (3, 13)])
def test_the_empty_call_makes_as_many_library_calls_as_the_real_one(window, layout):
    (case,) = sweep("max_pool", "f32", layout, (2, 30, 30, 8), window=window, stride=2)
    call = peer("max_pool", "numpy").prepare(case, *problem(case))
    (steps,), (empty_steps,) = call.args, call.empty.args
    assert [step.func for step in empty_steps] == [step.func for step in steps]
    assert max(step.keywords.get("out", step.args[0]).size for step in empty_steps) <= 2 * 13


def test_scratch_arrays_start_a_cache_line():
    for case in (*sweep("gemm", ["f16", "qu8"], "nt", (13, 19, 70)), *pooling("sum_pool", "f16")[:2]):
        inputs, out = problem(case)
        (steps,) = peer(case.operator.name, "numpy").prepare(case, tuple(map(place, inputs)), place(out)).args
        assert {step.keywords["out"].ctypes.data % 64 for step in steps if "out" in step.keywords} == {0}


def test_onnx_runtimes_threads_stay_awake_between_calls():
    (case,) = sweep("relu", "f32", shape=100)
    call = peer("relu", "onnxruntime").prepare(replace(case, threads=2), *problem(case))
    options = call.function.__self__.get_session_options()
    assert int(options.get_session_config_entry("session.intra_op.spin_duration_us")) > 0
    with pytest.raises(RuntimeError, match="does not have configuration"):
        options.get_session_config_entry("session.force_spinning_stop")


def allocated_bytes():
    """What malloc has handed out. Unlike the resident size, it does not depend on how the heap is fragmented."""
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    mallinfo.restype = type("Info", (ctypes.Structure,), {"_fields_": [("counts", ctypes.c_size_t * 10)]})
    counts = mallinfo().counts
    return counts[4] + counts[7]  # in blocks of their own, and in the heap


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc")
@pytest.mark.parametrize("name", ["numpy", "torch", "onnxruntime", "litert"])
def test_memory_levels_off(name):
    """Each input has over 100 kB, so a variant that kept anything of that size would grow by 400 kB."""
    cases = [
        *sweep("gemm", ["f32", "qs8"], "nn", (64, 64, 2048), weights=["plain", "packed"]),
        *sweep("relu", "f32", shape=50_000),
        *sweep("global_average_pool", "f32", "nhwc", (1, 28, 28, 64)),
        *sweep("sum_pool", "f32", "nhwc", (1, 28, 28, 64), window=2),
    ]
    for case in cases:
        buffers = problem(case)
        for variant in peer(case.operator.name, name).prepare.variants:
            with suppress(Skip), warnings.catch_warnings(action="ignore"):
                variant(case, *buffers)()
                before = allocated_bytes()
                for _ in range(4):
                    variant(case, *buffers)()
                assert allocated_bytes() - before < 200e3, (str(case), variant.__name__)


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
        from perflab.checks.checker import Checker
        from perflab.checks.problems import problem
        for case in sweep("gemm", ["qu8", "qs8"], "nn", (64, 64, 256), weights="packed"):
            (torch,) = (kernel for kernel in case.operator.kernels if kernel.name == "torch")
            inputs, out = problem(case)
            print(Checker(case, inputs, out).verify(torch, torch.prepare(case, inputs, out)).status)"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["ok", "ok"]
