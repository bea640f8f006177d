"""How often `perflab gate --fail-slower 5%` decides rightly, and pytest-benchmark's `--benchmark-compare-fail` too.

Usage: python tests/benchmarks/gate.py [busy] [idle] [five] [--trials N] [--log FILE] [--no-peer]

  busy   beside three busy processes, unchanged code and 20% more work (40 trials)
  idle   unchanged code and 10% more work (20 trials)
  five   the seconds that five unchanged benchmarks take, idle and beside three busy processes (3 trials)

A trial has a microsecond and a millisecond function in both forms, and their outcomes are counted apart. With a log,
a run adds to the trials that are there, and `--trials 0` only prints their totals.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from time import monotonic

import perflab

TRIALS = {"busy": 40, "idle": 20, "five": 3}
MORE_WORK = {"busy": 12, "idle": 11}  # in place of 10
PEER_FIELDS = ("min", "median", "mean")
NAMES = ["micro_same", "milli_same", "micro_more", "milli_more"]
LIBRARY = """
import numpy as np

def micro_{form}(x):
    for _ in range({work}):
        y = np.multiply(x, x)
    return y

def milli_{form}(x):
    for _ in range({work}):
        y = np.sort(x)
    return y
"""
HEADER = "import numpy as np\nimport mylib\n\ndef data(size):\n    return np.random.default_rng(0).random(size)\n"
BUSY = """
import os, sys, numpy
block = numpy.ones(3_000_000)
while os.getppid() == int(sys.argv[1]):
    block += 1
"""


def size_of(name):
    return 256 if name.startswith("micro") else 50_000


def write_library(folder, work):
    (folder / "mylib.py").write_text(LIBRARY.format(form="same", work=10) + LIBRARY.format(form="more", work=work))


def make_repository(folder):
    write_library(folder, 10)
    benchmarks = (f"\ndef bench_{name}():\n    return mylib.{name}, (data({size_of(name)}),)\n" for name in NAMES)
    (folder / "bench.py").write_text(HEADER + "".join(benchmarks))
    fifth = "\ndef bench_fifth():\n    return mylib.milli_same, (data(2_000),)\n"
    (folder / "five.py").write_text((folder / "bench.py").read_text() + fifth)
    tests = (f"\ndef test_{name}(benchmark):\n    benchmark(mylib.{name}, data({size_of(name)}))\n" for name in NAMES)
    (folder / "test_speed.py").write_text(HEADER + "".join(tests))
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in (["init", "-b", "main"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)


@contextmanager
def busy_processes(count):
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", BUSY, str(os.getpid())]))
            stack.callback(process.kill)
        yield


def run_peer(folder):
    """One run with the peer's default settings: which tests failed on which field, against the previous run.

    That run's unchanged functions are the committed code, so they are the baseline of both forms.
    """
    baseline, storage = folder / "baseline.json", folder / "storage"
    command = [sys.executable, "-B", "-m", "pytest", "test_speed.py", "--benchmark-save=run"]
    command.append(f"--benchmark-storage={storage}")
    if baseline.exists():
        command.append(f"--benchmark-compare={baseline}")
        command += ["--benchmark-compare-fail", *(f"{field}:5%" for field in PEER_FIELDS)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    failed = re.findall(r"test_(\w+) .*Field '(\w+)' has failed", done.stdout + done.stderr)
    if bool(done.returncode) != bool(failed):
        raise RuntimeError(done.stdout + done.stderr)
    (saved,) = storage.rglob("*.json")
    document = json.loads(saved.read_text())
    saved.unlink()
    stats = {entry["name"]: entry["stats"] for entry in document["benchmarks"]}
    for entry in document["benchmarks"]:
        entry["stats"] = stats[entry["name"].replace("more", "same")]
    baseline.write_text(json.dumps(document))
    return failed


def decisions(folder, condition, trials, with_peer):
    write_library(folder, MORE_WORK[condition])
    with busy_processes(3 if condition == "busy" else 0):
        if with_peer:
            run_peer(folder)
        for _ in range(trials):
            started = monotonic()
            table = perflab.gate(folder / "bench.py").table.set_index("case")
            record = {"condition": condition, "seconds": monotonic() - started}
            record["perflab"] = {name: table.verdict[f"bench_{name}"] for name in NAMES}
            record["ratios"] = table.ratio.round(3).tolist()
            record["pairs"] = table.pairs.tolist()
            if with_peer:
                failed = run_peer(folder)
                for field in PEER_FIELDS:
                    record[field] = {name: "slower" if (name, field) in failed else "ok" for name in NAMES}
            yield record


def durations(folder, trials):
    write_library(folder, 10)
    command = [sys.executable, "-m", "perflab", "gate", "five.py"]
    for count in (0, 3):
        with busy_processes(count):
            for _ in range(trials):
                started = monotonic()
                subprocess.run(command, cwd=folder, check=True, capture_output=True)
                yield {"condition": f"five benchmarks, {count} busy processes", "seconds": monotonic() - started}


def print_totals(records):
    by_condition = defaultdict(list)
    for record in records:
        by_condition[record["condition"]].append(record)
    for condition, trials in by_condition.items():
        seconds = [trial["seconds"] for trial in trials]
        print(f"\n{condition}: {len(trials)} trials, median {median(seconds):.1f} s, at most {max(seconds):.1f} s")
        for judge in ("perflab", *PEER_FIELDS):
            judged = [trial[judge] for trial in trials if judge in trial]
            cells = []
            for name in NAMES if judged else []:
                verdicts = Counter(verdict[name] for verdict in judged)
                right = verdicts["slower"] if name.endswith("more") else verdicts["ok"] + verdicts["faster"]
                undecided = f" ({verdicts['undecided']} undecided)" if verdicts["undecided"] else ""
                cells.append(f"{name} {'tripped' if name.endswith('more') else 'passed'} {right}{undecided}")
            if cells:
                title = judge if judge == "perflab" else f"pytest-benchmark {judge}:5%"
                print(f"  {title:<27} of {len(judged)}: {', '.join(cells)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("conditions", nargs="*", default=list(TRIALS))
    parser.add_argument("--trials", type=int)
    parser.add_argument("--log", type=Path)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    records = []
    if options.log and options.log.exists():
        records = [json.loads(line) for line in options.log.read_text().splitlines()]
    for condition in options.conditions if options.trials != 0 else []:
        trials = options.trials or TRIALS[condition]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            make_repository(folder)
            if condition == "five":
                made = durations(folder, trials)
            else:
                made = decisions(folder, condition, trials, not options.no_peer)
            for record in made:
                records.append(record)
                print(json.dumps(record), file=sys.stderr)
                if options.log:
                    with options.log.open("a") as log:
                        print(json.dumps(record), file=log)
    print_totals(records)


if __name__ == "__main__":
    main()
