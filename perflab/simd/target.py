"""The CPU that Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can make lesser than the host."""

import llvmlite.binding as llvm
import numpy as np
from numba.core import config
from numba.core.codegen import get_host_cpu_features

_flags = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(flag[1:] for flag in _flags.split(",") if flag.startswith("+"))
CPU = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME

X86 = llvm.get_process_triple().startswith("x86_64")
ARM = llvm.get_process_triple().startswith(("aarch64", "arm64"))
AVX512 = {"avx512f", "avx512bw", "avx512vl"} <= FEATURES

REGISTER_BYTES = 64 if AVX512 else 32 if "avx2" in FEATURES else 16
REGISTERS = 32 if AVX512 or ARM else 16
CACHE_LINE = 64

FREE_MASKS = AVX512  # `load_first` and `store_first` cost no more than `load` and `store`
SPLITS_512_BITS = AVX512 and CPU == "znver4"  # it takes two cycles over them, and one over 256
CONVERTS_HALF = ARM or "f16c" in FEATURES
X86_BYTE_DOT = ("avx512vnni" if AVX512 else "avxvnni") in FEATURES and REGISTER_BYTES > 16
ARM_BYTE_DOT = ARM and ("dotprod" in FEATURES or CPU.startswith("apple-m"))

# The operand types for which `dot` takes one instruction here, or on x86 without VNNI two.
_WIDE = np.int16 if X86 else np.int32
DOT_TYPES = (np.uint8, np.int8) if X86_BYTE_DOT else (np.int8, np.int8) if ARM_BYTE_DOT else (_WIDE, _WIDE)
