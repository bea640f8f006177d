"""Buffers, the stopwatch, and the machine's description and limits."""

import json
import os
import subprocess
import sys
import threading
from collections import namedtuple
from dataclasses import replace

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

import perflab
from perflab.bench import libraries
from perflab.bench.hardware import limits, probes, processor
from perflab.bench.row import Row
from perflab.bench.timing.timer import Timer
from perflab.buffers import aligned, place
from perflab.model import Call, Cost

BLOCK = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


@pytest.mark.parametrize(
    "array", [BLOCK, BLOCK.T, BLOCK[..., :3], BLOCK[::-1, ::2], np.broadcast_to(BLOCK[0], (2, 5, 6))]
)
@pytest.mark.parametrize("misalign", [0, 1, 20])
def test_place_keeps_values_and_strides(array, misalign):
    copy = place(array, misalign)
    np.testing.assert_array_equal(copy, array)
    assert (copy.strides, copy.flags.writeable) == (array.strides, array.flags.writeable)
    assert np.lib.array_utils.byte_bounds(copy)[0] % 64 == misalign
    assert not np.shares_memory(copy, array)


def test_native_loop_makes_every_call_frees_results_and_passes_on_errors():
    @numba.njit
    def bump(counter, step):
        counter[0] += step
        if counter[0] > 2000:
            raise ValueError("too many")
        return np.empty(3)

    counter = np.zeros(1)
    bump(counter, 0)
    watch = Timer(Call(bump, (counter, 2)))
    _nrt_python.memsys_enable_stats()
    before = rtsys.get_allocation_stats()
    seen = []
    sys.setprofile(lambda frame, event, argument: seen.append(event))
    watch(1000)
    sys.setprofile(None)
    after = rtsys.get_allocation_stats()
    _nrt_python.memsys_disable_stats()
    assert len(seen) < 50, "the calls went through Python"
    assert after.alloc - before.alloc == after.free - before.free >= 1000
    watch.empty_seconds(100)
    assert counter[0] == 2000
    with pytest.raises(ValueError, match="too many"):
        watch(1)


def test_named_tuples_of_one_name_are_both_timed():
    for _ in range(2):  # as when a cell is run again
        settings, counter = namedtuple("Settings", "step")(2), np.zeros(1)

        @numba.njit
        def bump(counter, settings):
            counter[0] += settings.step

        bump(counter, settings)
        Timer(Call(bump, (counter, settings)))(10)
        assert counter[0] == 22


def test_a_call_that_changes_its_arguments_always_gets_fresh_ones():
    data, lengths = [], []
    Timer(Call(lambda: (lengths.append(len(data)), data.append(0)), reset=data.clear))(5)
    assert lengths == [0] * 5


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("kind", [probes.COPY, probes.STREAM_COPY, probes.WRITE, probes.STREAM_WRITE])
def test_probes_move_the_bytes_that_they_count(kind, threads):
    whole = aligned(1 << 17).view(np.int32)
    whole[:] = np.arange(whole.size) + 100
    data, before = whole[: whole.size // 2], whole.copy()
    probes.mover(threads, kind, data, 1)(1)
    share = 0.5 if kind in (probes.COPY, probes.STREAM_COPY) else 1
    assert np.count_nonzero(whole != before) == np.count_nonzero(data != before[: data.size]) == share * data.size


def ceiling(threads, scale):
    rates = {"read": [400e9, 20e9], "write": [100e9, 10e9], "copy": [200e9, 16e9]}
    scaled = {kind: [near * scale, far] for kind, (near, far) in rates.items()}
    return {"threads": threads, "working_sets": [threads << 20, 1 << 26], **scaled, "f32": scale * 1e11, "int8": 4e11}


INVENTED = limits.Machine(
    cores=4, caches={"L1": 1 << 15, "L2": 1 << 20, "L3": 1 << 24}, ceilings=[ceiling(1, 1), ceiling(4, 3)]
)


@pytest.mark.parametrize(
    ("cost", "threads", "seconds", "bound"),
    [
        (Cost(4000, 0), 1, 4000 / 400e9, "L1"),
        (Cost(4000, 4000), 1, 8000 / 200e9, "L1"),
        (Cost(50_000, 10_000), 1, 20_000 / 200e9 + 40_000 / 400e9, "L2"),
        (Cost(0, 1 << 30), 4, 2**30 / 10e9, "memory"),
        (Cost(10, 10, ops=10**9), 2, 10**9 / 2e11, "compute"),
        (Cost(10, 10, ops=10**9), 4, 10**9 / 3e11, "compute"),
        (Cost(400, 0, ops=10**9, arithmetic=None), 1, 1e-9, "L1"),
        (Cost(), 1, np.nan, ""),
    ],
)
def test_limit_fits_the_mix_of_work(cost, threads, seconds, bound):
    row = Row(0, "", "", "", "", (), {}, "", threads=threads, bytes=cost.bytes_read + cost.bytes_written)
    INVENTED.set_limit(row, cost, cost.working_set_bytes)
    assert (row.limit_seconds, row.bound) == (pytest.approx(seconds, nan_ok=True), bound)


@pytest.mark.parametrize(
    ("cost", "threads", "bound"),
    [
        (Cost(50_000), 1, "L2"),
        (Cost(1 << 26, ops=10**12), 1, "compute"),
        (Cost(1 << 22), 1, limits.NO_LIMIT),
        (Cost(1 << 26), 1, limits.NO_LIMIT),
        (Cost(50_000), 2, limits.NO_LIMIT),
    ],
)
def test_of_ceilings_measured_beside_other_work_only_a_cores_own_are_used(cost, threads, bound):
    row = Row(0, "", "", "", "", (), {}, "", threads=threads)
    replace(INVENTED, busy=True).set_limit(row, cost, cost.working_set_bytes)
    assert (row.bound, np.isnan(row.limit_seconds)) == (bound, bound == limits.NO_LIMIT)


def test_a_time_that_is_mostly_the_call_says_so():
    row = Row(0, "", "", "", "", (), {}, "", bytes=8, seconds=1e-6, call_seconds=0.6e-6)
    INVENTED.set_limit(row, Cost(4, 4), 8)
    assert row.bound == "call overhead"


def test_machine_is_measured_remembered_and_plain_data():
    found = perflab.machine()
    assert found == perflab.machine() == limits.Machine.from_dict(json.loads(json.dumps(found.to_dict())))
    assert found.ceilings[0]["working_sets"][-1] > max(found.caches.values())
    assert min(found.peak("f64"), found.peak("int8"), found.peak("f16"), found.bandwidth(1e9, 1, 1), found.clock_hz) > 0
    assert found.cpu in repr(found)


def test_a_lesser_target_does_not_inherit_the_hosts_ceilings():
    perflab.machine()
    code = "from perflab.bench.hardware import limits; m = limits.remembered(); print(m.target, len(m.ceilings))"
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | target, text=True) == "generic 0\n"


@pytest.mark.skipif(sys.platform != "linux" or processor.cores() == 1, reason="needs Linux's affinity and two cores")
def test_other_threads_are_kept_off_this_core_and_then_set_free():
    done, allowed = threading.Event(), os.sched_getaffinity(0)
    other = threading.Thread(target=done.wait, daemon=True)
    other.start()
    with libraries.kept_apart(2):
        assert not os.sched_getaffinity(0) & os.sched_getaffinity(other.native_id)
    assert os.sched_getaffinity(0) == os.sched_getaffinity(other.native_id) == allowed
    done.set()


def test_linux_caches_leave_out_instructions(tmp_path):
    for index, values in enumerate([("1", "Data", "48K"), ("1", "Instruction", "32K"), ("2", "Unified", "2048K")]):
        folder = tmp_path / "cache" / f"index{index}"
        folder.mkdir(parents=True)
        for name, value in zip(("level", "type", "size"), values, strict=True):
            (folder / name).write_text(f"{value}\n")
    assert processor._linux_caches(tmp_path) == {1: 48 << 10, 2: 2 << 20}
