"""What a kernel prints, the processes that it starts, and workers of one's own."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

from perflab.worker import client

FAMILY = """
import ctypes, os, subprocess, sys, time
from perflab.worker import client
def family(crashes):
    sleep = [sys.executable, "-S", "-c", "import time; time.sleep(60)"]
    yield [subprocess.Popen(sleep, start_new_session=leaves).pid for leaves in (False, True)]
    while not crashes:
        time.sleep(0.01)
        if crashes is None: client.doing("")
    ctypes.string_at(0)
"""


def assert_all_end(pids):
    def lives(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while any(map(lives, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert pids and not any(map(lives, pids))


@pytest.mark.parametrize(("crashes", "ending"), [(False, client.Died), (True, client.Died), (None, client.Stopped)])
def test_a_kernels_processes_end_with_a_timeout_a_crash_or_stop(cell, crashes, ending):
    stop = threading.Event()
    events = client.stream(cell(FAMILY)["family"], crashes, timeout=1, stop=stop)
    pids = next(events)
    if ending is client.Stopped:
        stop.set()
    with pytest.raises(ending):
        next(events)
    assert_all_end(pids)


def test_a_kernels_processes_end_with_a_killed_parent():
    script = FAMILY + "for pids in client.stream(family, False): print(*pids, flush=True)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pids = list(map(int, parent.stdout.readline().split()))
        parent.kill()
    assert_all_end(pids)


def test_what_a_kernel_prints_reaches_the_caller(cell, there, capsys):
    f = cell("import os, sys\ndef f(): print('µ'); os.write(2, b'native\\n'); print('no end', end='')")["f"]
    there(f)
    assert capsys.readouterr() == ("µ\nno end\n", "native\n")


def test_a_flood_is_cut_to_its_first_and_last_lines(cell, there, capsys):
    there(cell("def f():\n    for i in range(50_000): print(i)\n    print('x' * 10**7)")["f"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[:-1] == [*map(str, range(20)), "[49,971 more lines were printed]", *map(str, range(49_991, 50_000))]
    assert len(lines[-1]) < 2100


@pytest.mark.skipif(sys.platform == "win32", reason="needs the C library by no name")
def test_the_last_native_lines_before_a_crash_are_shown(cell, there, capsys):
    f = cell(
        "import ctypes\ndef f(C=ctypes.CDLL(None)):\n for i in range(999): C.printf(b'%d\\n', i)\n ctypes.string_at(0)"
    )
    with pytest.raises(client.Died, match="SIGSEGV"):
        there(f["f"])
    assert capsys.readouterr().out.endswith("997\n998\n")


def test_workers_of_ones_own_each_have_their_path_and_folder(cell, project, tmp_path):
    project.module("revised", "N = 'held'")
    task = cell("import os\ndef task():\n    import revised\n    yield revised.N, os.getcwd()")["task"]
    folders = [tmp_path / name for name in "ab"]
    for folder in folders:
        folder.mkdir()
        (folder / "revised.py").write_text(f"N = {folder.name!r}")
    with (
        client.Worker([folders[0], *sys.path], folders[0]) as a,
        client.Worker([folders[1], *sys.path], folders[1]) as b,
    ):
        for _ in range(2):
            assert [*a.stream(task), *b.stream(task)] == [(each.name, os.path.realpath(each)) for each in folders]
    assert_all_end([a.process.pid, b.process.pid])
