import os

import llvmlite.binding as llvm
import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run; no deadline, since the first example compiles.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

AVX2 = "sse2 sse3 ssse3 sse4.1 sse4.2 avx avx2 fma f16c bmi bmi2"
AVX512 = f"{AVX2} avx512f avx512bw avx512cd avx512dq avx512vl"
# LLVM's name for a CPU, and its features. With the name alone, Numba keeps the host's features.
TARGETS = {
    "x86-64": ("x86-64", "sse2"),
    "avx2": ("haswell", AVX2),
    "avx512": ("skylake-avx512", AVX512),
    "zen4": ("znver4", f"{AVX512} avx512vnni avx512vbmi avx512vbmi2 avx512bitalg avx512vpopcntdq avx512bf16 gfni"),
    "neon": ("cortex-a72", "neon"),
    "neon-dot": ("neoverse-n1", "neon dotprod"),
}


def pytest_addoption(parser):
    parser.addoption("--target", choices=TARGETS, help="compile the kernels for this CPU instead of the host")


def pytest_configure(config):
    if target := config.getoption("--target"):
        name, features = TARGETS[target]
        host = llvm.get_host_cpu_features()
        # Under qemu LLVM reads the features of the real host, so Arm is known by the triple alone.
        if target.startswith("neon"):
            runs = llvm.get_process_triple().startswith(("aarch64", "arm64"))
        else:
            runs = all(host.get(feature) for feature in features.split())
        if not runs:
            pytest.exit(f"skipped: this CPU cannot run code compiled for {target}", returncode=0)
        os.environ["NUMBA_CPU_NAME"] = name
        os.environ["NUMBA_CPU_FEATURES"] = ",".join(f"+{feature}" for feature in features.split())
