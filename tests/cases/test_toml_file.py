import subprocess
import sys

import pytest

from perflab.cases import builtin_workloads, workload
from perflab.operators import OPERATORS


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "mine.toml").write_bytes(text.encode())
        return workload(tmp_path / "mine.toml", **options)

    return read


def multiply_adds(name):
    return sum(c.count * c.cost.ops for c in workload(name).cases if c.operator.name == "gemm") // 2


@pytest.mark.parametrize("name", builtin_workloads())
def test_builtin_workloads_read(name):
    found = workload(name)
    assert found.name == name and found.description and not found.left_out
    assert sorted(index for indices in found.passes() for index in indices) == list(range(len(found.cases)))


def test_googlenet_does_the_published_work():
    plain, padded = workload("googlenet"), workload("googlenet-padded")
    assert [len(indices) for indices in plain.passes()] == [64, 64]
    assert len({case.shape for case in plain.cases}) == 54
    for indices in plain.passes():
        assert round(sum(plain.cases[index].cost.ops for index in indices), -5) == 3.1865e9
        assert round(sum(padded.cases[index].cost.ops for index in indices), -5) == 3.3483e9
    assert list(padded.useful_ops.values()) == [case.cost.ops for case in plain.cases]


def test_networks_do_the_work_of_their_architectures():
    assert round(multiply_adds("resnet-50"), -7) == 4.09e9
    assert multiply_adds("bert-base") == 12 * 128 * (12 * 768**2 + 2 * 128 * 768) + 768**2
    assert multiply_adds("gpt2-decode") == 12 * (12 * 768**2 + 2 * 512 * 768) + 50257 * 768


def test_the_survey_is_seeded_and_meets_every_cell():
    first, again, other = (workload("survey", seed=seed).cases for seed in (1, 1, 2))
    assert first == again
    assert len(set(first) & set(other)) < len(first) / 10
    cells = {(op.name, dtype, layout) for op in OPERATORS.values() for dtype in op.dtypes for layout in op.layouts}
    assert {(case.operator.name, case.dtype, case.layout) for case in first} == cells


def test_draws_keep_to_their_ranges(read):
    found = read("""[[draws]]
    number = 60
    operator = "gemm"
    m = { from = 10, to = 20, only = "primes" }
    n = { from = 3, to = 20, only = "powers of two" }
    k = "m"
    max_ops = 6000""")
    m, n, k = zip(*(case.shape for case in found.cases), strict=True)
    assert (len(m), set(m), set(n), k) == (60, {11, 13, 17, 19}, {4, 8, 16}, m)
    assert max(case.cost.ops for case in found.cases) <= 6000


def test_format_1_keeps_its_meaning(read):
    found = read("""\ufeffformat = 1\r
        kernels = ["tuned"]
        pad = "4x1x1"
        layers = [{ name = "a", shape = "3, 4, 5", count = 2 }, { shape = [[6, 7, 8]], layout = "nt" }]
        [[cases]]
        operator = "gemm"
        dtype = ["f32", "f16"]""")
    layers = [("a", (4, 4, 5), "nn", 2), ("layer 2", (8, 7, 8), "nt", 1)]
    assert [(case.name, case.shape, case.layout, case.count) for case in found.cases] == layers * 2
    assert [case.dtype for case in found.cases] == ["f32", "f32", "f16", "f16"]
    assert (found.passes(), found.kernels, found.useful_ops[0]) == ([[0, 1], [2, 3]], ["tuned"], 120)


RELU = '[[cases]]\noperator = "relu"\n'
DRAW = '[[draws]]\noperator = "relu"\nnumber = 1\n'
BAD_FILES = {
    "no cases": "",
    "line 1": "[[cases]",
    "format 2": "format = 2\nnovelty = 1",
    "unknown key 'case'": "[[case]]",
    r"headed \[\[cases": "[cases]",
    "no `operator`": "[[cases]]\nshape = 1",
    r"\[\[cases\]\] 2: .*'f64'": RELU * 2 + 'dtype = "f64"',
    "never runs code": 'kernels = ["evil.py:f"]\n' + RELU,
    "no layers to lend": 'layers = "relu"',
    "twice in one pass": 'layers = "googlenet"\n[[cases]]\noperator = "gemm"\nlayout = ["nn", "nt"]',
    "positive multiple for each of n": 'pad = "0"\n' + RELU,
    "no valid case.*max_bytes": DRAW + "n = 100\nmax_bytes = 10",
    "needs sizes for n": DRAW,
    "5,000 levels of nesting is over the limit of 32": "a = " + "[" * 5000 + "]" * 5000,
    "100,000 levels": "a." * 100_000 + "a = 1",
    "bytes is over the limit of 1,048,576": "#" * 2**21,
    "160,000 cases": f"{RELU}shape = {list(range(400))}\nthreads = {list(range(1, 401))}",
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files_name_themselves_and_the_cause(read, message):
    with pytest.raises(ValueError, match=f"mine.toml: .*{message}"):
        read(BAD_FILES[message])


def test_heavy_libraries_wait_until_they_are_needed():
    code = "import sys, perflab.cases, perflab.peers; perflab.cases.builtin_workloads(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "perflab.peers" in loaded
    assert not {"pandas", "onnx", "numba", "torch", "onnxruntime", "ai_edge_litert"} & set(loaded)


def test_a_misspelt_kernel_is_refused(tmp_path):
    (path := tmp_path / "a.toml").write_text('kernels = ["tunde", "numpy"]\n[[cases]]\noperator = "relu"\n')
    with pytest.raises(ValueError, match="unknown kernel 'tunde'; choose from scalar"):
        workload(path)
