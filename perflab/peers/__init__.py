"""Other libraries as kernels: NumPy, PyTorch, ONNX Runtime and LiteRT. Each is imported when it first runs."""

from perflab.model import Kernel, Operator
from perflab.peers import with_litert, with_numpy, with_onnxruntime, with_torch
from perflab.peers.stand_ins import average_for_sum, gemm_for_bnnm

_LIBRARIES = (with_numpy, with_torch, with_onnxruntime, with_litert)
RELU = tuple(library.RELU for library in _LIBRARIES)
GLOBAL_AVERAGE_POOL = tuple(library.GLOBAL_AVERAGE_POOL for library in _LIBRARIES)
AVERAGE_POOL = MAX_POOL = tuple(library.POOL for library in _LIBRARIES)
GEMM = tuple(library.GEMM for library in _LIBRARIES)


def sum_pool(average_pool: Operator) -> tuple[Kernel, ...]:
    """ONNX Runtime and LiteRT have no sum pooling: they convolve with ones, or average where that is faster."""
    return (
        with_numpy.POOL,
        with_torch.POOL,
        *(
            library.kernel(*module.CONVOLUTIONS, *(average_for_sum(each, average_pool) for each in module.POOLINGS))
            for library, module in ((with_onnxruntime.ONNXRUNTIME, with_onnxruntime), (with_litert.LITERT, with_litert))
        ),
    )


def bnnm(gemm: Operator) -> tuple[Kernel, ...]:
    """Only NumPy computes bnnm exactly; the others run their uint8 `gemm`."""
    return with_numpy.BNNM, *(gemm_for_bnnm(kernel, gemm) for kernel in GEMM[1:])
