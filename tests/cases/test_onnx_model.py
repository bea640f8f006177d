import pytest

from perflab.cases import workload

onnx = pytest.importorskip("onnx")


@pytest.fixture
def read(tmp_path):
    def read(inputs, nodes, weights=(), opset=19, **options):
        """Weights are declared as living in a file that does not exist: only their shapes may be read."""
        header = f'<ir_version: 9, opset_import: ["" : {opset}, "other" : 1]>'
        model = onnx.parser.parse_model(f"{header} net ({inputs}) => (float[] y) {{ {nodes} }}")
        for node in model.graph.node:
            node.name = node.output[0]
        for name, dims in dict(weights).items():
            model.graph.initializer.add(name=name, dims=dims, data_type=1, data_location=onnx.TensorProto.EXTERNAL)
        (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
        return workload(tmp_path / "net.onnx", **options)

    return read


def described(found):
    return [(case.name, str(case), case.count) for case in found.cases]


def test_a_convolutional_model(read):
    nodes = """
        conv = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)
        act = Relu (conv)
        pool = MaxPool <kernel_shape = [3, 3], strides = [2, 1], pads = [1, 0, 1, 0]> (act)
        same = AveragePool <kernel_shape = [3, 3], auto_pad = "SAME_UPPER"> (pool)
        mean = GlobalAveragePool (same)
        flat = Flatten (mean)
        y = Gemm <transB = 1, alpha = 2.0> (flat, fc, bias)"""
    found = read("float[batch, 3, 32, 20] x", nodes, {"w": (8, 3, 3, 3), "fc": (10, 8), "bias": (10,)}, batch="2")
    assert found.network
    assert described(found) == [
        ("conv", "gemm f32 nn 320x8x27 weights=packed", 1),
        ("act", "relu f32 2560", 1),
        ("pool", "max_pool f32 nchw 2x16x10x8 window=(3, 3) stride=(2, 1) padding=(1, 0)", 1),
        ("same", "average_pool f32 nchw 2x8x8x8 window=(3, 3) padding=(1, 1)", 1),
        ("mean", "global_average_pool f32 nchw 2x8x8x8", 1),
        ("y", "gemm f32 nt 2x10x8 alpha=2.0 weights=packed", 1),
    ]
    assert sorted(found.left_out) == [
        "Flatten (1 x): no counterpart",
        "the bias of Conv and Gemm (1 x): no counterpart",
    ]


def test_attention_with_computed_shapes(read):
    nodes = """
        q = MatMul (x, w)
        leading = Shape <end = 2> (q)
        heads = Constant <value_ints = [4, -1]> ()
        target = Concat <axis = 0> (leading, heads)
        split = Reshape (q, target)
        left = Transpose <perm = [0, 2, 1, 3]> (split)
        right = Transpose <perm = [0, 2, 3, 1]> (split)
        y = MatMul (left, right)"""
    found = read("float[batch, tokens, 32] x", nodes, {"w": (32, 32)}, batch=3, tokens=5, dtype="f16")
    assert described(found) == [("q", "gemm f16 nn 15x32x32 weights=packed", 1), ("y", "gemm f16 nn 5x5x8", 12)]


def test_shapes_are_computed_by_the_rules_of_the_models_opset(read):
    nodes = """
        size = Shape (x)
        first = Constant <value = int64 {0}> ()
        rows = Gather (size, first)
        listed = Unsqueeze <axes = [0]> (rows)
        rest = Constant <value = int64[1] {-1}> ()
        target = Concat <axis = 0> (listed, rest)
        flat = Reshape (x, target)
        y = MatMul (flat, w)"""
    assert read("float[2, 3, 4] x", nodes, {"w": (12, 5)}, opset=11).cases[0].shape == (2, 5, 12)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("y = Conv <group = 4> (x, w)", "grouped"),
        ("y = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)", "ceil_mode"),
        ("y = MaxPool <kernel_shape = [2, 2], pads = [0, 0, 1, 1]> (x)", "uneven padding"),
        ('y = MaxPool <kernel_shape = [2, 2], auto_pad = "SAME_LOWER"> (x)', "uneven padding"),
        ("y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (x)", "include_pad"),
        ("z = other.Relu (x) y = Relu (z)", "could not be worked out"),
        ("z = Cast <to = 11> (x) y = Relu (z)", "DOUBLE"),
    ],
)
def test_what_has_no_exact_counterpart_is_listed(read, node, reason):
    found = read("float[1, 4, 7, 7] x", f"kept = Relu (x) {node}", {"w": (4, 1, 3, 3)})
    assert [case.name for case in found.cases] == ["kept"]
    assert found.left_out[0].startswith("y (") and reason in found.left_out[0]


def test_symbolic_dimensions_must_be_set(read):
    with pytest.raises(ValueError, match=r"set batch=\.\.\., x_1=\.\.\."):
        read("float[batch, ?] x", "y = Relu (x)")
    with pytest.raises(ValueError, match="'bach'; choose from batch"):
        read("float[batch] x", "y = Relu (x)", bach=1)


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "net.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match=r"net\.onnx: not an ONNX model"):
        workload(tmp_path / "net.onnx")
