import os
import shutil
import subprocess
import sys
from pathlib import Path

import perflab

PROGRAM = """
import numpy as np, perflab
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    print(perflab.relu(np.float32([-1, 2])).tolist(), bool(compiles.buffer))
"""


def start(folder, cache):
    environment = {**os.environ, "PYTHONPATH": str(folder), "PERFLAB_CACHE": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    return process.communicate()[0].strip()


def test_kernels_are_kept_across_processes_and_never_go_stale(tmp_path):
    package = shutil.copytree(Path(perflab.__file__).parent, tmp_path / "perflab")
    cache = tmp_path / "cache"
    at_once = [start(tmp_path, cache) for _ in range(2)]
    assert all(output(process).startswith("[0.0, 2.0]") for process in at_once)
    assert output(start(tmp_path, cache)) == "[0.0, 2.0] False"

    primitives = package / "simd" / "lanewise.py"
    primitives.write_text(primitives.read_text().replace('"lt": "<"', '"lt": ">"'))
    assert output(start(tmp_path, cache)) == "[-1.0, 0.0] True"


def test_kernels_work_with_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()
    assert output(start(Path(perflab.__file__).parents[1], tmp_path / "file" / "cache")) == "[0.0, 2.0] True"
