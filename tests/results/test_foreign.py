import json
import subprocess
import sys

import pytest
from pytest import approx

from perflab.results import compare, load

PROGRAM = """
import google_benchmark as benchmark
option = benchmark.option

def register(name, *options, body=lambda state: None):
    def function(state):
        while state:
            sum(range(100))
        body(state)
    for each in reversed(options):
        function = each(function)
    benchmark.register(function, name=name)

def count(state):
    state.bytes_processed = state.iterations * state.range(0) * 4
    state.counters["answer"] = 42
    state.complexity_n = state.range(0)

register("copy", option.args([8, 1]), option.args([64, 1]), option.arg_names(["size", "step"]), option.repetitions(4),
         option.complexity(benchmark.oN), body=count)
register("in_ms", option.unit(benchmark.kMillisecond), option.use_real_time())
register("summary", option.repetitions(3), option.report_aggregates_only(True))
register("broken", body=lambda state: state.skip_with_error("no device"))
benchmark.main()
"""


def test_a_real_google_benchmark_programs_file_loads_and_charts(tmp_path):
    pytest.importorskip("google_benchmark")
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "program.py", "--benchmark_min_time=200x", "--benchmark_out=out.json"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    entries = {entry["name"]: entry for entry in json.loads((tmp_path / "out.json").read_text())["benchmarks"]}
    results = load(tmp_path / "out.json")
    table = results.table
    assert table["kernel"].tolist() == ["copy", "copy", "in_ms", "summary", "broken"]
    assert table.loc[1, ["size", "step", "bytes", "answer"]].tolist() == [64, 1, 256, 42]
    assert table["seconds"][1:4].tolist() == approx(
        [
            entries["copy/size:64/step:1/repeats:4_median"]["real_time"] * 1e-9,
            entries["in_ms/real_time"]["real_time"] * 1e-3,
            entries["summary/repeats:3_median"]["real_time"] * 1e-9,
        ]
    )
    assert table.loc[3, "seconds_low"] < table.loc[3, "seconds"] < table.loc[3, "seconds_high"]
    assert table.loc[4, ["status", "message"]].tolist() == ["error", "no device"]
    assert "copy" in results.chart().to_json()
    results.save(tmp_path / "again.json")
    assert "host_name" not in (tmp_path / "again.json").read_text()
    assert load(tmp_path / "again.json").table.equals(table)


@pytest.fixture
def google(tmp_path):
    """Loads a file with these entries, or with these times by name."""

    def make(entries, version=None):
        if isinstance(entries, dict):
            entries = [{"name": name, "real_time": time, "cpu_time": time} for name, time in entries.items()]
        context = {"library_version": version} if version else {}
        (tmp_path / "a.json").write_text(json.dumps({"context": context, "benchmarks": entries}))
        return load(tmp_path / "a.json")

    return make


@pytest.mark.parametrize(("version", "rate"), [(None, 1e6), ("v1.9.4", 1e6), ("v1.9.5", 4e6), ("1.10.0", 4e6)])
def test_the_bytes_of_one_iteration_do_not_grow_with_the_threads(google, version, rate):
    entry = {"name": "a/threads:4", "real_time": 1, "cpu_time": 1, "time_unit": "ms", "bytes_per_second": rate}
    assert google([entry], version).table.loc[0, ["threads", "bytes"]].tolist() == [4, 1000]


def test_threaded_times_from_either_side_of_release_1_9_are_not_judged(google):
    before, after = google({"a/threads:4": 1}, "v1.8.5"), google({"a/threads:4": 4}, "v1.9.1")
    assert compare(before, after).gate().status == "INCONCLUSIVE"


@pytest.mark.parametrize("marks", [{}, {"run_type": "aggregate"}])
def test_aggregates_that_are_named_only_by_their_suffix(google, marks):
    entries = [
        {"name": f"a_b/8_{name}", "real_time": time, **marks}
        for name, time in [("mean", 6), ("median", 5), ("stddev", 1)]
    ]
    assert google(entries).table[["kernel", "shape", "seconds"]].to_numpy().tolist() == [["a_b", "8", approx(5e-9)]]


def test_only_related_benchmarks_are_rivals(google):
    names = ["parse", "hash", "sort<int>", "sort<float>", "naive/8", "naive/64", "simd/8", "simd/64", "insert/8"]
    assert google(dict.fromkeys(names, 1)).table["point"].tolist() == [0, 1, 2, 2, 3, 4, 3, 4, 5]


def test_single_readings_show_a_gross_change_and_never_pass(google):
    before = google({"a": 10})
    gross = compare(before, google({"a": 1000}))
    assert gross.table["verdict"].tolist() == ["slower"] and gross.gate().status == "FAIL"
    assert "100x" in gross.verdict and "no interval" in gross.verdict
    assert compare(before, google({"a": 11})).gate().status == "INCONCLUSIVE"


TESTS = """
import pytest

@pytest.mark.parametrize("n", [10, 1000])
@pytest.mark.parametrize("function", [sum, max])
def test_reduce(benchmark, function, n):
    benchmark(function, range(n))

@pytest.mark.benchmark(group="sorting")
def test_short(benchmark):
    benchmark.extra_info.update(answer=42, note="text")
    benchmark(sorted, [2, 1])

@pytest.mark.benchmark(group="sorting")
def test_long(benchmark):
    benchmark(sorted, [2, 1] * 9)

def test_once(benchmark):
    benchmark.pedantic(sum, args=([1],), rounds=1)

class TestOther:
    def test_once(self, benchmark):
        benchmark(len, [1])
"""


@pytest.mark.parametrize("option", ["--benchmark-json=out.json", "--benchmark-save=out"])
def test_a_real_pytest_benchmark_file_loads_and_compares(tmp_path, monkeypatch, option):
    pytest.importorskip("pytest_benchmark")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # under which it would time nothing
    (tmp_path / "test_it.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "--benchmark-max-time=0.002", option]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    (path,) = tmp_path.rglob("*out.json")
    results = load(path)
    table = results.table
    assert table["seconds"].tolist() == [each["stats"]["median"] for each in json.loads(path.read_text())["benchmarks"]]
    assert table["kernel"][:4].tolist() == ["test_reduce[sum]"] * 2 + ["test_reduce[max]"] * 2
    assert table["n"][:4].tolist() == [10, 1000] * 2 and table["answer"][4] == 42
    assert table["point"].tolist() == [0, 1, 0, 1, 2, 2, 3, 4] and table["kernel"][6] != table["kernel"][7]
    assert table["seconds_low"].isna().tolist() == [False] * 6 + [True, False]
    assert compare(path, results).table["ratio"].tolist() == [1] * 8
    results.save(tmp_path / "again.json")
    assert load(tmp_path / "again.json").table.equals(table)
