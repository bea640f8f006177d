"""`run` from the outside: kernels from cells and files, conditions, networks, and every way for a kernel to fail."""

import ctypes
import linecache
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial

import numba
import numpy as np
import psutil
import pytest
import threadpoolctl

import perflab
from perflab import memory
from perflab.bench.hardware import limits, processor
from perflab.bench.row import Row
from perflab.cases import Workload
from perflab.runner.planning import plan
from perflab.runner.progress import Progress
from perflab.worker import client


def cell(source, names=None):
    """Execute code as a notebook does: in a `__main__` that no other process can import, from no file."""
    names, filename = {"__name__": "__main__"} if names is None else names, f"<cell {hash(source)}>"
    linecache.cache[filename] = (0, None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), names)
    return names


CELL = cell("""
import ctypes, os, time
import numba, numpy as np, perflab
twice = perflab.Operator(
    "twice",
    reference=lambda x: 2.0 * x,
    inputs=lambda case, rng: (rng.random(case.shape, np.float32),),
    cost=lambda case: perflab.Cost(4 * case.shape[0], 4 * case.shape[0], ops=case.shape[0]),
)
def right(x, out): np.add(x, x, out=out)
def wrong(x): return 3 * x
def raises(x): return {}["key"]
def segfaults(x): ctypes.string_at(0)
def aborts(x): os.write(2, b"LLVM ERROR: Cannot select\\n"); os.abort()
def exhausts(x): return np.empty(1 << 60, np.uint8)
def prints(x): print("noise"); os.write(1, b"noise"); return x + x
def crashes_late(x, calls=[]):
    calls.append(0)
    return x + x if len(calls) < 10 else ctypes.string_at(0)
def raises_late(x, calls=[]):
    calls.append(0)
    return x + x if len(calls) < 10 else 1 / 0
def slow(x): time.sleep(x.size * 1e-6); return x + x
@numba.njit
def endless(x, out):
    while x[0] >= 0: out[0] += 1
@numba.njit
def mistyped(x, out):
    out[0] = x.nonsense
@numba.njit
def misspelt(x): return np.addd(x, x)
""")
TWICE, right = CELL["twice"], CELL["right"]


def run(kernels, sizes=(100,), **options):
    return perflab.run(perflab.sweep(TWICE, shape=list(sizes)), kernels, **{"budget": 0.002, **options})


def statuses(results):
    return [row.status for row in results.rows]


def test_a_right_kernel_gets_a_time_an_interval_and_a_limit():
    events = []
    results = run({"mine": right, "again": right}, [100, 1000], on_event=events.append)
    assert [event for event in events if isinstance(event, Row)] == results.rows
    assert any("mine" in event.message and event.total == 4 for event in events if isinstance(event, Progress))
    assert [(row.point, row.kernel) for row in results.rows] == [(0, "mine"), (0, "again"), (1, "mine"), (1, "again")]
    for row in results.rows:
        assert 0 < row.seconds_low <= row.seconds <= row.seconds_high
        assert row.call_seconds > 0 and row.limit_seconds > 0 and row.bound
        assert len(row.samples) == len(row.allocations) >= 3
    assert results.context["versions"]["numpy"] == np.__version__
    assert results.context["blas"] and not results.context["stopped"]


def test_every_failure_is_a_row_and_the_others_go_on():
    expected = {
        "wrong": ("wrong", "expected"),
        "raises": ("error", "KeyError: 'key'\ncell, line 12: def raises"),
        "mistyped": ("error", "'nonsense' of type array(float32, 1d, C)\ncell, line 29: out[0] = x.nonsense"),
        "misspelt": ("error", "'addd'\ncell, line 31: def misspelt"),
        "exhausts": ("crashed", "MemoryError"),
        "aborts": ("crashed", "LLVM ERROR"),
        "crashes_late": ("crashed", "SIGSEGV"),
        "raises_late": ("error", "ZeroDivisionError"),
        "prints": ("ok", ""),
        "right": ("ok", ""),
    }
    for row in run([CELL[name] for name in expected]).rows:
        status, words = expected.pop(row.kernel)
        assert (row.status, words in row.message, bool(row.samples)) == (status, True, status == "ok"), row.message
        assert len(row.message) < 250
    assert not expected


def test_an_endless_loop_times_out_once():
    results = run([CELL["endless"], right], [100, 200], timeout=1)
    assert statuses(results) == ["timeout", "ok", "skipped", "ok"]


def test_a_kernel_that_eats_memory_is_ended_before_the_system_runs_out(monkeypatch):
    hog = cell("import numpy, time\ndef hog(x): kept = numpy.ones(1 << 26); time.sleep(60)")["hog"]
    run(right)
    monkeypatch.setattr(memory, "free_bytes", lambda: 300 << 20)
    (row,) = run(hog).rows
    assert (row.status, "ran out of memory" in row.message) == ("crashed", True)


def test_a_kernel_that_would_take_too_long_is_skipped_without_running():
    row, other = run([CELL["slow"], right], [6_000_000], timeout=20).rows
    assert (row.status, "would take about" in row.message, other.status) == ("skipped", True, "ok")


def test_a_broken_operator_is_an_error_row():
    broken = replace(TWICE, inputs=cell("def inputs(case, rng): return 1 / 0")["inputs"])
    (row,) = perflab.run(broken.case(), right).rows
    assert (row.status, "cell, line 1: def inputs" in row.message) == ("error", True)


@pytest.mark.parametrize("isolate", [True, False])
def test_stop_keeps_the_rows_so_far(isolate):
    stop = threading.Event()
    results = run(right, [1, 2, 3], isolate=isolate, stop=stop, on_event=lambda e: isinstance(e, Row) and stop.set())
    assert (statuses(results), results.context["stopped"]) == (["ok"], True)


def test_ctrl_c_ends_a_kernel_stuck_in_native_code():
    def interrupt(event):
        if isinstance(event, Progress) and "endless" in event.message:
            threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()

    assert run(CELL["endless"], timeout=None, on_event=interrupt).context["stopped"]
    assert client._worker.process.poll() is not None


def test_no_worker_outlives_a_killed_parent(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import ctypes\nfrom perflab.worker import client\n"
        "def stuck():\n    yield 'stuck'\n    ctypes.PyDLL(None).sleep(100)  # keeps the GIL\n"
        "for event in client.stream(stuck):\n    print(event, flush=True)\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "stuck\n"
        children = psutil.Process(parent.pid).children()
        parent.kill()

    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while any(map(lives, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert children and not any(map(lives, children))


def test_a_cell_may_use_helpers_simd_and_prange_and_edits_take_effect():
    names = cell("""
import numba, numpy as np
from numba.extending import overload, register_jitable
from perflab import simd
from perflab.simd import load_first
FACTOR = 2
@register_jitable
def factor(): return np.float32(FACTOR)
def same(v): ...
@overload(same)
def _(v): return lambda v: v
@simd.inline
def scale(v, by): return v * by
@numba.njit
def step(x, out, i): simd.store_first(out, i, x.size - i, scale(same(load_first(x, i, x.size - i, 8)), factor()))
@numba.njit(parallel=True)
def mine(x, out):
    for i in numba.prange((x.size + 7) // 8):
        step(x, out, 8 * np.int64(i))
""")
    first, second = run(names["mine"], [100, 200]).rows
    assert (first.status, first.message, second.status) == ("ok", "", "ok")
    assert first.compile_seconds > 0 == second.compile_seconds
    assert statuses(run(cell("FACTOR = 3", names)["mine"])) == ["wrong"]


def test_what_cannot_travel_offers_isolate_false():
    names = cell("def mine(x): return x + x if length(b'a') else x")
    names["length"] = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_char_p)(len)
    with pytest.raises(ValueError, match=r"the kernel mine cannot travel.*isolate=False"):
        run(names["mine"])
    before = (numba.get_num_threads(), threadpoolctl.threadpool_info()[0]["num_threads"])
    assert statuses(run(names["mine"], isolate=False)) == ["ok"]
    assert (numba.get_num_threads(), threadpoolctl.threadpool_info()[0]["num_threads"]) == before


def test_a_ufunc_is_a_kernel():
    assert statuses(run(partial(np.multiply, np.float32(2)))) == ["ok"]


def test_kernels_from_a_file_follow_its_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text("import neighbour\ndef f(x): return neighbour.FACTOR * x")
    for factor, status in [(2, "ok"), (30, "wrong")]:
        (tmp_path / "neighbour.py").write_text(f"FACTOR = {factor}")
        assert [(row.kernel, row.status) for row in run("mine.py:f").rows] == [("f", status)]
    (tmp_path / "mine.py").write_text("def f(x): return x + x")
    assert statuses(run("mine.py:f")) == ["ok"]
    with pytest.raises(ValueError, match="function 'g'; choose from f"):
        run("mine.py:g")


def test_conditions_sweep_and_reach_the_kernel():
    seen, expected = set(), {(t, c, m) for t in (1, 2) for c in ("hot", "cold") for m in (0, 4)}

    def prepare(case, inputs, out):
        assert numba.get_num_threads() == min(case.threads, numba.config.NUMBA_NUM_THREADS)
        seen.add((case.threads, case.cache, inputs[0].ctypes.data % 64))
        return lambda: right(*inputs, out)

    results = run(perflab.Kernel("spy", prepare), threads=[1, 2], cache=["hot", "cold"], misalign=[0, 4], isolate=False)
    assert {(row.threads, row.cache, row.misalign) for row in results.rows if row.samples} == seen == expected


def test_kernels_share_each_of_several_allocations():
    places = {"a": set(), "b": set()}
    spies = {name: lambda x, seen=seen: seen.add(x.ctypes.data) or x + x for name, seen in places.items()}
    run(spies, isolate=False, budget=0.1)
    assert places["a"] == places["b"]
    assert len(places["a"]) >= 4


def test_a_networks_layers_are_timed_in_order_inside_a_pass():
    calls = []
    layers = [TWICE.case(shape=1), replace(TWICE.case(shape=2), count=2), TWICE.case(shape=3)]
    network = Workload("net", cases=layers, network=True)
    results = perflab.run(network, lambda x: calls.append(x.size) or x + x, isolate=False, budget=0.002)
    assert calls[-4:] == [1, 2, 2, 3]
    assert results.passes["seconds"].item() == pytest.approx(sum(r.seconds * r.count for r in results.rows), rel=0.5)


def test_built_in_kernels_go_by_name_and_a_filter_picks_cases():
    cases = perflab.sweep("relu", dtype="f32", shape=[100, 200])
    results = perflab.run(cases, {"ours": "tuned", "theirs": "numpy"}, filter=r"\b200", budget=0.002)
    found = [(row.shape, row.kernel, row.peer, row.status) for row in results.rows]
    assert found == [((200,), "ours", False, "ok"), ((200,), "theirs", True, "ok")]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kernels": ["tunde"]}, "unknown kernel 'tunde'; choose from .*tuned"),
        ({"kernels": []}, "empty"),
        ({"kernels": "absent.py:f"}, "no file 'absent.py'"),
        ({"cache": "warm"}, "hot, cold"),
        ({"threads": 0}, "threads"),
        ({"filter": "("}, "regular expression"),
        ({"filter": "gemm"}, "matches no case"),
        ({"budget": -1}, "budget"),
        ({"seed": -1}, "seed"),
        ({"repeat": 0}, "repeat"),
        ({"threads": range(1, 4000), "misalign": range(64)}, "over the limit of 100,000"),
    ],
)
def test_bad_input_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        perflab.run(perflab.sweep("relu", shape=10), **options)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
def test_a_peers_float_copies_count_against_the_free_memory(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 500 << 20)
    cases = perflab.workload(perflab.sweep("bnnm", shape=(16, 6000, 6000)))  # 34 MiB, and NumPy peaks at 670
    assert plan(cases, "tuned", {}, None)
    with pytest.raises(ValueError, match="for peers"):
        plan(cases, "numpy", {}, None)


def test_a_peer_is_not_timed_on_more_threads_than_cores():
    peer = replace(perflab.Kernel.of(right, "peer"), peer=True)
    assert statuses(run([right, peer], threads=processor.cores() + 1, isolate=False)) == ["ok", "skipped"]


def test_a_case_too_large_for_a_memory_cap_is_refused():
    me, before = psutil.Process(os.getpid()), psutil.Process().rlimit(psutil.RLIMIT_AS)
    run(right)
    me.rlimit(psutil.RLIMIT_AS, (me.memory_info().vms + (1 << 29), before[1]))
    try:
        with pytest.raises(ValueError, match=r"needs about 1\.87 GB .* 0\.\d+ GB is free"):
            run(right, [10, 10**8])
    finally:
        me.rlimit(psutil.RLIMIT_AS, before)


def test_ceilings_from_a_bad_moment_are_measured_again(monkeypatch):
    real = perflab.machine()
    slower = {**real.ceilings[0], "copy": [rate / 100 for rate in real.ceilings[0]["copy"]]}
    monkeypatch.setattr(limits, "remembered", lambda: replace(real, ceilings=[slower, *real.ceilings[1:]]))
    monkeypatch.setattr(limits, "improved", lambda *_: real)
    results = run(right)
    assert results.context["machine"] == real.to_dict()
    assert results.rows[0].limit_seconds == pytest.approx(800 / real.bandwidth(800, 1, 1))


def test_a_core_that_is_slower_than_its_best_makes_a_point_noisy(monkeypatch):
    real = perflab.machine()
    faster = {**real.ceilings[0], "copy": [100 * rate for rate in real.ceilings[0]["copy"]]}
    monkeypatch.setattr(limits, "remembered", lambda: replace(real, ceilings=[faster]))
    (row,) = run(right).rows
    assert row.noisy and row.slowdown > 2 and row.seconds_low < row.seconds / 2


def test_a_limit_that_a_kernel_is_far_beyond_is_measured_again(monkeypatch):
    real = perflab.machine()
    stale = replace(real, busy=True, ceilings=[{**real.ceilings[0], "f32": 1.0}])
    monkeypatch.setattr(limits, "remembered", lambda: stale)
    monkeypatch.setattr(limits, "improved", lambda *_: real)
    assert run(right).table.limit_fraction.item() < 1


def test_repeat_pools_runs_from_new_workers(tmp_path):
    note = cell(
        f"import os\ndef note(x): open({str(tmp_path / 'pid')!r} + str(os.getpid()), 'w').close(); return x + x"
    )
    results = run(note["note"], repeat=2)
    assert (len(results), results.context["runs"], len(list(tmp_path.iterdir()))) == (1, 2, 2)


def test_the_context_has_the_working_folders_commit(tmp_path, monkeypatch):
    def git(*words):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *words], text=True).strip()

    def recorded():
        context = run(right, isolate=False).context
        return context.get("commit"), context.get("dirty")

    monkeypatch.chdir(tmp_path)
    assert recorded() == (None, None)
    git("init", "-q")
    (tmp_path / "code.py").write_text("1")
    git("add", ".")
    assert recorded() == (None, None)
    git("commit", "-qm", "First")
    (tmp_path / "results.json").write_text("")
    assert recorded() == (git("rev-parse", "HEAD"), False)
    (tmp_path / "code.py").write_text("22")
    assert recorded() == (git("rev-parse", "HEAD"), True)
