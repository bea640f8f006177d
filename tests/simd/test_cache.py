import os
import shutil
import subprocess
import sys
from pathlib import Path

import perflab
from perflab.storage import read_checked, write_checked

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

    for name, compiles in ("products/tile.py", False), ("formats.py", True):  # another operator's; one that it imports
        with (package / "operators" / name).open("a") as file:
            file.write("# edited\n")
        assert output(start(tmp_path, cache)) == f"[0.0, 2.0] {compiles}"

    primitives = package / "simd" / "lanewise.py"
    primitives.write_text(primitives.read_text().replace('"lt": "<"', '"lt": ">"'))
    assert output(start(tmp_path, cache)) == "[-1.0, 0.0] True"


def test_kernels_work_with_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()
    assert output(start(Path(perflab.__file__).parents[1], tmp_path / "file" / "cache")) == "[0.0, 2.0] True"


def test_a_damaged_kernel_is_compiled_again_and_mended(tmp_path):
    root = Path(perflab.__file__).parents[1]
    output(start(root, tmp_path))
    (file,) = (tmp_path / "kernels").iterdir()
    content = file.read_bytes()
    file.write_bytes(content[:4096] + bytes(4096) + content[8192:])
    assert [output(start(root, tmp_path)) for _ in range(2)] == ["[0.0, 2.0] True", "[0.0, 2.0] False"]


def test_any_damage_to_a_checked_file_is_seen(tmp_path):
    file = tmp_path / "file"
    write_checked(file, b"content")
    good = file.read_bytes()
    assert read_checked(file) == b"content"
    flipped = [good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :] for place in range(len(good))]
    for damaged in [*flipped, *(good[:end] for end in range(len(good))), good + b"\0"]:
        file.write_bytes(damaged)
        assert read_checked(file) is None
    (tmp_path / "other").write_bytes(good)
    assert read_checked(tmp_path / "other") is None
