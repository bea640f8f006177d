import math

import llvmlite.binding as llvm
import numpy as np
import pytest
from numba import njit, prange

import perflab
from perflab import simd
from perflab.simd.instructions import Summary, read_blocks, read_instruction

X = np.ones(4096, np.float32)


def listing(function, *args, **options):
    return perflab.assembly(njit(function, **options), args=args, isolate=False)


def total(x):
    result = np.float32(0)
    for i in range(x.size):
        result += x[i]
    return result


def test_a_float_sum_is_vectorised_only_with_reassociation():
    strict, free = listing(total, X), listing(total, X, fastmath={"reassoc"})
    assert not strict.summary.vectorised
    assert len(strict.reasons) == 1 and "reassociation" in strict.reasons[0]
    assert free.summary.vectorised and free.summary.register_bits >= 128
    assert (free.summary.stores, free.summary.spills, free.reasons) == (0, 0, ())
    assert "Py" not in free.text and "def total" in free.source


def scaled(x, out):
    for i in range(x.size):
        out[i] = x[i] * 0.1


def exponential(x, out):
    for i in range(x.size):
        out[i] = math.erf(x[i])


def divided(x, out):
    for i in range(x.size):
        out[i] = out[i] / x[i]


@pytest.mark.parametrize(("function", "reason"), [(scaled, "float64"), (exponential, "erf"), (divided, "way out")])
def test_the_loop_tells_what_held_it_back(function, reason):
    assert reason in " ".join(listing(function, X, X.copy()).reasons)


def test_strides_survive_the_trip_to_the_worker():
    found = perflab.assembly(njit(scaled), args=(X[::-2], X[:2048].copy()))
    assert "contiguous" in " ".join(found.reasons) or "gathers" in " ".join(found.reasons)


def test_a_vectorised_side_loop_is_not_taken_for_the_hot_one():
    def column_sums(x, out):
        for j in range(out.size):
            out[j] = np.float32(j) * np.float32(3)
        for j in range(out.size):
            result = out[j]
            for i in range(len(x)):
                result += x[i, j]
            out[j] = result

    found = listing(column_sums, np.ones((300, 256), np.float32), X[:256].copy())
    assert not found.summary.vectorised and found.loop.share > 0.8
    assert "a stride apart" in " ".join(found.reasons)


def test_the_body_of_a_prange_is_found():
    def doubled(x, out):
        for i in prange(x.size):
            out[i] = x[i] + x[i]

    summary = listing(doubled, np.ones(100_000, np.float32), np.ones(100_000, np.float32), parallel=True).summary
    assert summary.vectorised and summary.loads == summary.stores > 0


def test_more_accumulators_than_registers_spill():
    width = simd.lanes(np.float32) * 64

    def greedy(x, out):
        sums = simd.load(x, 0, width)
        for i in range(0, x.size, width):
            sums = sums * simd.load(x, i, width)
        simd.store(out, 0, sums)

    assert listing(greedy, np.ones(width * 100, np.float32), X.copy()).summary.vector_spills > 0


def test_the_hot_loop_of_a_layered_kernel_is_its_micro_kernel():
    summary = perflab.assembly("tuned", "gemm", isolate=False).summary
    assert summary.vectorised and summary.stores == summary.vector_spills == 0
    if "fma" in simd.FEATURES:
        assert summary.multiply_adds > summary.loads


def test_two_kernels_side_by_side():
    both = perflab.assembly({"<slow>": "scalar", "quick": "auto"}, "relu", isolate=False)
    assert [each.summary.vectorised for each in both] == [False, True]
    assert "<slow>: not vectorised" in repr(both).splitlines()[0] and "quick: vectorised" in repr(both).splitlines()[0]
    assert "&lt;slow&gt;" in both._repr_html_()


def test_a_library_call_has_no_assembly():
    with pytest.raises(ValueError, match="not a Numba function"):
        perflab.assembly(lambda x: np.maximum(x, 0), "relu", isolate=False)


AXPY = """
define void @axpy(ptr %x, ptr %y, TYPE %a, i64 %n) {
entry:
  br label %body
body:
  %i = phi i64 [0, %entry], [%next, %body]
  %p = getelementptr TYPE, ptr %x, i64 %i
  %q = getelementptr TYPE, ptr %y, i64 %i
  %u = load TYPE, ptr %p
  %v = load TYPE, ptr %q
  %product = fmul contract TYPE %a, %u
  %sum = fadd contract TYPE %product, %v
  store TYPE %sum, ptr %q
  %next = add i64 %i, 1
  %done = icmp eq i64 %next, %n
  br i1 %done, label %end, label %body
end:
  ret void
}"""


@pytest.mark.parametrize(("kind", "bits"), [("float", 0), ("<4 x float>", 128)])
@pytest.mark.parametrize(
    "triple",
    ["aarch64-linux-gnu", "arm64-apple-macosx", "x86_64-linux-gnu", "x86_64-apple-macosx", "x86_64-windows-msvc"],
)
def test_every_dialect_is_read_alike(triple, kind, bits):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = not triple.startswith("x86")
    machine = llvm.Target.from_triple(triple).create_target_machine(features="+neon" if arm else "+fma")
    machine.set_asm_verbosity(True)
    module = llvm.parse_assembly(AXPY.replace("TYPE", kind))
    module.triple = triple
    (loop,) = (block for block in read_blocks(machine.emit_assembly(module), arm) if block.loop)
    summary = Summary.of(loop.instructions)
    assert loop.origin == "body"
    assert (summary.register_bits, summary.loads, summary.stores, summary.multiply_adds) == (bits, 2, 1, 1)


@pytest.mark.parametrize(
    ("code", "arm", "expected"),
    [
        ("vpdpbusd (%rax){1to16}, %zmm1, %zmm2", False, (512, 1, 0, True)),
        ("vpmaxsd %ymm0, %ymm1, %ymm2", False, (256, 0, 0, False)),
        ("vmovups %zmm0, (%rax,%rcx,4) {%k1}", False, (512, 0, 1, False)),
        ("addl %eax, 4(%rdi)", False, (0, 1, 1, False)),
        ("cmpq %rax, 8(%rdi)", False, (0, 1, 0, False)),
        ("leaq 8(%rdi), %rax", False, (0, 0, 0, False)),
        ("vcvtph2ps %xmm0, %xmm0", False, (0, 0, 0, False)),
        ("ldp q0, q1, [x0], #32", True, (128, 2, 0, False)),
        ("sdot v0.4s, v1.16b, v2.4b[1]", True, (128, 0, 0, True)),
        ("madd x0, x1, x2, x3", True, (0, 0, 0, False)),
    ],
)
def test_instructions(code, arm, expected):
    read = read_instruction(code, "", arm)
    assert (read.vector_bits, read.loads, read.stores, read.multiply_add) == expected
