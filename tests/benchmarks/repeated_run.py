"""How long a whole `run` of a quick kernel takes when nothing has changed: python repeated_run.py [TRIALS]."""

import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numba

import perflab

MODULE = """
import numba, numpy as np
TABLE = np.zeros(10_000_000, np.float32)
@numba.njit
def helper(v): return max(v, 0)
@numba.njit
def compiled(x, out):
    for i in range(x.size): out[i] = helper(x[i])
def plain(x, out): np.maximum(x, 0, out=out)
def with_40_mb_global(x, out): np.maximum(x, TABLE[0], out=out)
"""


@numba.njit
def in_script(x, out):
    for i in range(x.size):
        out[i] = max(x[i], 0)


def main(trials):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "repeated_kernels.py").write_text(MODULE)
        sys.path.append(folder)
        module = importlib.import_module("repeated_kernels")
        cases = perflab.sweep("relu", dtype="f32", shape=20_000)
        for kernel in ("tuned", in_script, module.compiled, module.plain, module.with_40_mb_global):
            seconds = []
            for _ in range(trials + 2):
                began = time.perf_counter()
                (row,) = perflab.run(cases, [kernel], progress=False).rows
                seconds.append(time.perf_counter() - began)
            print(f"{row.kernel:20}{row.status:8}{statistics.median(seconds[2:]) * 1e3:6.1f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
