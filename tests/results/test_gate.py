"""The paired gate on real repositories. Slow-downs are gross and thresholds loose, so that no test rests on noise."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from textwrap import dedent

import numba
import numpy as np
import pytest
from click.testing import CliRunner

import perflab
from perflab.bench.revisions import checkout, lending
from perflab.bench.revisions.benchmarks import Habits, Session, _repeatable
from perflab.bench.revisions.first_call import working_seconds
from perflab.cli import main
from perflab.runner.gating.alternation import Alternation

BENCH = "import mylib\n\ndef bench_f():\n    return mylib.f, (3,)\n"


class Repository:
    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.git("init", "-b", "main")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        subprocess.run(command, cwd=self.root, check=True, capture_output=True)

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(dedent(text))

    def commit(self, files):
        self.write(files)
        self.git("add", ".")
        self.git("commit", "-m", "Change")

    def snapshot(self):
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in self.root.rglob("*")}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    made = Repository(tmp_path / "my project")
    monkeypatch.chdir(made.root)
    return made


@pytest.fixture
def untimed(monkeypatch):
    """For tests of everything but the timing, which takes three more pairs of processes."""

    def invent(self, benchmarks, budget):
        for benchmark in benchmarks:
            benchmark.before, benchmark.after = [1.0] * 3, [1.0] * 3

    monkeypatch.setattr(Alternation, "run", invent)


def verdicts(gate):
    return {each.name.removeprefix("bench_"): each.verdict for each in gate.benchmarks}


def test_the_command_finds_slow_downs_and_leaves_the_repository_alone(repository, tmp_path, monkeypatch):
    library = """
        import itertools, time, numba
        calls = itertools.count()

        @numba.njit(cache=True)
        def same(x):
            x *= 2

        def waits():
            time.sleep({wait})

        def sometimes(n):
            if next(calls) % 20 == 19:
                sum(range({extra}))
            return sum(range(n))
        """
    repository.commit({"src/mylib/__init__.py": library.format(wait=0.0005, extra=0), "notes": "one"})
    repository.write({"notes": "two"})
    repository.git("stash")
    bench = """
        import numpy as np, mylib
        def bench_same(): return mylib.same, (np.random.default_rng().random(10_000),)
        def bench_waits(): return mylib.waits, ()
        def bench_sometimes(): return mylib.sometimes, (300,)
        """
    repository.write({"src/mylib/__init__.py": library.format(wait=0.02, extra=200_000), "speed/bench.py": bench})
    repository.git("add", "src")
    before = repository.snapshot()
    monkeypatch.chdir(repository.root / "speed")
    done = CliRunner().invoke(main, ["gate", "bench.py", "--fail-slower", "200%", "--out", str(tmp_path / "a.md")])
    assert repository.snapshot() == before
    assert done.exit_code == 1, done.output
    reasons = done.stdout.partition("FAIL")[2]
    assert "bench_waits" in reasons and "bench_sometimes" in reasons and "bench_same" not in reasons
    assert (tmp_path / "a.md").read_text().startswith("### FAIL")


def test_results_are_compared_whatever_they_are(repository, untimed):
    library = """
        import numpy as np
        class Fit:
            def __init__(self, slope): self.slope = slope
        def fit(x): return Fit(x.sum() * {k})
        def same_fit(x): return Fit({total})
        def scale(x): x *= {k}
        def lazy(n): yield from range(n * {k})
        def locked(lock, n): return n
        class Model:
            def fit(self, x): self.w = x * {k}
            __call__ = fit
        def where(path): return {{"text": str(path), "path": path}}
        def size(data): return sum(data)
        def noisy(): return __import__("os").urandom(8)
        """
    bench = """
        import os, pathlib, threading, numpy as np, mylib
        SHARED = np.random.default_rng().random(1000)
        def bench_same_fit(): return mylib.same_fit, (SHARED + np.random.rand(1000),)
        def bench_locked(): return mylib.locked, (threading.Lock(), 3)
        def bench_urandom(): return mylib.size, (os.urandom(100),)
        def bench_path(): return mylib.where, (pathlib.Path(__file__),)
        def bench_closure(): return lambda: mylib.scale(np.ones(3))
        def bench_method(): return mylib.Model().fit, (SHARED,)
        def bench_object(): return mylib.Model(), (SHARED,)
        def bench_noisy(): return mylib.noisy
        def bench_fit(): return mylib.fit, (SHARED,)
        def bench_scale(): return mylib.scale, (np.ones(3),)
        def bench_lazy(): return mylib.lazy, (3,)
        """
    repository.commit({"mylib.py": library.format(k=2, total="x.sum()"), "bench.py": bench})
    repository.write({"mylib.py": library.format(k=3, total="sum(x[::-1])")})
    gate = perflab.gate("bench.py")
    right = dict.fromkeys(["same_fit", "locked", "urandom", "path"], "ok")
    wrong = dict.fromkeys(["fit", "scale", "lazy", "method", "object"], "wrong")
    assert verdicts(gate) == right | wrong | {"noisy": "unchecked", "closure": "ok"}
    assert "bench_closure: it returns nothing and changes no argument, so only its time was compared" in gate.notes
    assert gate.verdict == "FAIL: 5 benchmarks gave another result."


def test_a_benchmark_that_cannot_run_does_not_stop_the_others(repository, untimed):
    repository.commit({"mylib.py": "def f(n): return n\ndies = hangs = gone = f"})
    library = """
        import os, time
        def f(n): return n
        def dies(n): os._exit(7)
        def hangs(n): time.sleep(600)
        added = f
        """
    names = ["dies", "hangs", "gone", "added", "f"]
    bench = "import mylib\n" + "".join(f"def bench_{name}(): return mylib.{name}, (3,)\n" for name in names)
    repository.write({"mylib.py": library, "bench.py": bench})
    gate = perflab.gate("bench.py", timeout=2)
    assert list(verdicts(gate).values()) == ["crashed", "timeout", "error", "one side only", "ok"]
    assert [reason.partition(":")[0] for reason in gate.failures] == ["bench_dies", "bench_hangs", "bench_gone"]
    (doubt,) = gate.doubts
    assert "has no attribute 'added'" in doubt and "\n" not in doubt


FINDER = """
import sys, importlib.util
class Finder:
    def find_spec(name, path, target=None):
        if name == "mylib":
            return importlib.util.spec_from_file_location(name, {file!r})
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("style", ["path", "finder"])
def test_an_editable_install_leads_to_each_sides_own_code(repository, untimed, tmp_path, monkeypatch, style):
    files = {"python/mylib/__init__.py": "from ._version import *\nfrom .core import f", ".gitignore": "_version.py"}
    repository.commit(files | {"python/mylib/core.py": "def f(n): return 1", "bench.py": BENCH})
    repository.write({"python/mylib/core.py": "def f(n): return 2", "python/mylib/_version.py": "version = 1"})
    if style == "path":
        monkeypatch.syspath_prepend(repository.root / "python")
    else:
        (tmp_path / "sitecustomize.py").write_text(
            FINDER.format(file=str(repository.root / "python/mylib/__init__.py"))
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert "expected 1, got 2" in perflab.gate("bench.py").reasons[0]


def test_results_may_be_allowed_to_differ_and_a_new_benchmark_to_skip(repository, untimed):
    bench = f"""{BENCH}
def bench_new():
    if not hasattr(mylib, "new"):
        raise __import__("perflab").Skip("not there yet")
    return mylib.new, (3,)
"""
    repository.commit({"mylib.py": "def f(n): return 1.0", "bench.py": bench})
    repository.write({"mylib.py": "def f(n): return 1.01\nnew = f"})
    gate = perflab.gate("bench.py", rtol=0.02)
    assert gate.ok and gate.notes == ["bench_new: skipped in main: not there yet"]
    assert perflab.gate("bench.py", filter="_f$", check=False).verdict.endswith("no result was checked.")


def test_an_installed_copy_of_the_package_is_refused(repository, tmp_path, monkeypatch):
    files = {"python/mylib/__init__.py": "def f(n): return n", "helper.py": "x = 1"}
    repository.commit(files | {"bench.py": f"import helper\n{BENCH}"})
    (tmp_path / "installed").mkdir()
    (tmp_path / "installed/mylib.py").write_text("def f(n): return n")
    monkeypatch.syspath_prepend(tmp_path / "installed")
    with pytest.raises(ValueError, match=r"both sides import the same files, such as .*installed"):
        perflab.gate("bench.py")


@pytest.mark.skipif(sys.platform == "win32", reason="the command is for a Unix shell")
def test_compiled_code_must_be_built_for_the_revision(repository, untimed):
    library = "def f(n): return open('core.so').read() if __import__('os').path.exists('core.so') else 'built'"
    repository.commit({"mylib.py": library, "bench.py": BENCH, ".gitignore": "*.so", "core.c": "built"})
    repository.write({"core.so": "built"})
    with pytest.raises(ValueError, match=r"core\.so is compiled code that main lacks"):
        perflab.gate("bench.py")
    assert perflab.gate("bench.py", build="cp core.c core.so").ok


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({}, "--against mian", "no revision 'mian'; its latest branches are main"),
        ({}, "--fail-slower 5", "such as 5%"),
        ({}, "--out bench.py", "must end in .md"),
        ({"bench.py": "import mylib"}, "", "no `bench_*` function"),
        ({"bench.py": "def bench_f(:"}, "", "cannot be imported in the working tree: SyntaxError"),
        ({"bench.py": "import added", "added.py": ""}, "", "cannot be imported in main: ModuleNotFoundError"),
        ({"bench.py": "import mylib\ndef bench_f(): return mylib.f, 3"}, "", "not (function, int)"),
        ({"bench.py": "def bench_f(benchmark): pass"}, "", "bench_f(benchmark) cannot take arguments"),
        ({"bench.py": "async def bench_f(): pass"}, "", "bench_f cannot be `async def`"),
        ({"mylib.py": "async def f(n): pass"}, "", "an `async def` function cannot be timed"),
        ({"bench.py": "def bench_f(): return abs, (3,)"}, "", "both sides import the same files"),
    ],
)
def test_bad_input_gets_one_line(repository, files, options, cause):
    repository.commit({"mylib.py": "def f(n): return n", "bench.py": BENCH})
    repository.write(files)
    before = repository.snapshot()
    done = CliRunner().invoke(main, ["gate", "bench.py", *options.split()], catch_exceptions=False)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1) and cause in done.stderr
    assert repository.snapshot() == before


def test_a_revision_is_unpacked_whole_with_the_data_that_git_lacks(repository, tmp_path):
    inner = Repository(tmp_path / "inner")
    inner.commit({"part.py": "old"})
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.root), "inner")
    repository.commit({".gitattributes": "kept.py export-ignore", "kept.py": "old"})
    repository.write({"kept.py": "new", "inner/part.py": "new", "added.py": "new", "data/x.csv": "1"})
    copy = tmp_path / "copy"
    checkout.unpack(repository.root, "HEAD", copy, tmp_path / "index")
    lending.lend(repository.root, copy)
    assert [(copy / name).read_text() for name in ("kept.py", "inner/part.py", "data/x.csv")] == ["old", "old", "1"]
    assert not (copy / "added.py").exists()


def test_every_timed_call_gets_the_arguments_as_they_were_set_up():
    seen = []

    def consume(array, items, same_array):
        seen.append((array.tolist(), list(items), array is same_array))
        array += 1
        items.pop()

    array = np.zeros(2)
    call = _repeatable(consume, (array, [1, 2], array), frozenset({0, 1, 2}))
    for _ in range(2):
        call()
        call.reset()
    assert seen == [([0, 0], [1, 2], True)] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_the_revision_writes_only_to_copies_and_what_it_borrows_is_named(repository, untimed, monkeypatch):
    library = """
        def f(n):
            for name in "output/log", "link/other", "large/0":
                with open(name, "r+") as file:
                    file.write("lost")
            return n
        """
    (repository.root / "link").symlink_to(repository.root / "output")
    repository.commit({"mylib.py": library, "bench.py": BENCH, ".gitignore": "output\nlarge"})
    data = ["output/log", "output/other", "unused", *(f"large/{number}" for number in range(9))]
    repository.write(dict.fromkeys(data, "my only copy") | {"mylib.py": "def f(n): return n"})
    monkeypatch.setattr(lending, "MAX_BYTES", 8 * lending.MIN_FILE_BYTES)
    before = repository.snapshot()
    gate = perflab.gate("bench.py")
    assert repository.snapshot() == before
    assert gate.verdict.endswith("agree when both sides use the working tree's large/0, output/log.")
    assert gate.notes[-1].startswith("too large") and gate.notes[-1].endswith(": large")


@pytest.mark.parametrize(("style", "status"), [("path", "FAIL"), ("finder", "INCONCLUSIVE"), ("bare", "INCONCLUSIVE")])
def test_a_child_process_runs_its_sides_code_or_is_doubted(repository, untimed, tmp_path, monkeypatch, style, status):
    folder = repository.root / "python"
    environment = {"PYTHONPATH": str(folder)} if style == "bare" else None
    bench = f"""
        import subprocess, sys, mylib
        def run(): return subprocess.check_output([sys.executable, "-Bc", "import mylib; mylib.f()"], env={environment})
        def bench_run(): return run
        """
    repository.commit({"python/mylib/__init__.py": "def f(): print(1)", "bench.py": bench})
    repository.write({"python/mylib/__init__.py": "def f(): print(2)"})
    if style == "finder":
        (tmp_path / "sitecustomize.py").write_text(FINDER.format(file=str(folder / "mylib/__init__.py")))
    else:
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path if style == "finder" else folder), prepend=os.pathsep)
    gate = perflab.gate("bench.py")
    assert gate.status == status
    assert ("another result" if status == "FAIL" else "may have run the working tree's code") in repr(gate)


def test_work_that_only_a_first_call_does_is_judged(repository):
    library = """
        import functools
        @functools.cache
        def cached(n): return sum(range(n * {k})) > 0
        class Once:
            done = False
            def work(self): self.done = self.done or sum(range(100_000 * {k})) > 0
        """
    bench = """
        import mylib
        def bench_cached(): return mylib.cached, (100_000,)
        def bench_method(): return mylib.Once().work
        """
    repository.commit({"mylib.py": library.format(k=1), "bench.py": bench})
    repository.write({"mylib.py": library.format(k=30)})
    assert verdicts(perflab.gate("bench.py", fail_slower="200%")) == {"cached": "slower at first", "method": "slower"}


def test_importing_and_compiling_are_no_work_of_a_first_call(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("sum(range(5_000_000))")
    monkeypatch.syspath_prepend(tmp_path)
    work = working_seconds(lambda: sum(range(5_000_000)))
    assert working_seconds(lambda: import_module("slow_to_import")) < work / 10
    assert working_seconds(numba.njit(lambda: 1)) < work / 10


def test_a_pool_of_python_threads_is_not_one_that_can_be_held(monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    session = Session()
    with ThreadPoolExecutor(2) as pool:
        session.function, session.arguments = lambda: list(pool.map(sum, [range(100_000)] * 2)), ()
        session.prepare(Habits(), on_one_thread=False)
        session.sample(5)
        assert not session.is_parallel()
