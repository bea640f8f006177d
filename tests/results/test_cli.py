import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

import perflab
from perflab.cli import main
from perflab.results import Results
from perflab.views import notebook_files

US = 1e-6
KERNELS = """
import numpy as np

def right(x, out):
    np.maximum(x, 0, out=out)

def wrong(x, out):
    np.abs(x, out=out)
"""


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes.csv").write_text("operator,dtype,shape\nrelu,f32,1000\nrelu,f32,3001\n")
    (tmp_path / "mine.py").write_text(KERNELS)
    return lambda command: CliRunner().invoke(main, command.split(), catch_exceptions=False)


def test_help_imports_nothing_heavy():
    script = "import sys, perflab.cli; print({'numpy', 'numba', 'pandas', 'papermill'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_list(cli):
    done = cli("list")
    assert done.exit_code == 0
    assert all(word in done.stdout for word in ("global_average_pool", "tuned", "numpy", "googlenet-padded"))


def test_run_prints_counters_and_saves(cli):
    done = cli(
        "run shapes.csv --kernels mine.py:right,numpy --filter 3001 --misalign 0,4 --seed 7 --repeat 2 --out a.json -q"
    )
    assert done.exit_code == 0 and done.stdout.endswith("PASS (4 ok)\n")
    assert all(word in done.stdout for word in ("GHz", "elements/s", "GB/s", "against"))
    saved = perflab.load("a.json")
    assert (saved.context["seed"], saved.context["runs"]) == (7, 2) and set(saved.table["misalign"]) == {0, 4}


def test_an_operator_runs_on_the_shapes_typed(cli):
    options = "--shape 1,8,8,4 --shape 1x9x9x4 --layout nhwc,nchw --dtype f16 --param window=3x2"
    assert cli(f"run max_pool {options} --kernels numpy --out a.json -q").exit_code == 0
    table = perflab.load("a.json").table
    assert len(table) == 4 and set(table["H"]) == {8, 9} and set(table["dtype"]) == {"f16"}
    assert all("window=(3,2)" in params for params in table["params"])


def test_a_wrong_kernel_fails_the_run(cli):
    done = cli("run shapes.csv --kernels mine.py:wrong,numpy -q")
    assert done.exit_code == 1 and done.stdout.endswith("FAIL (2 wrong, 2 ok)\n") and "expected" in done.stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run googlnet", "googlenet"),
        ("run shapes.csv --kernels tund", "tuned"),
        ("run shapes.csv --kernels absent.py:f", "absent.py"),
        ("run shapes.csv --kernels mine.py:absent", "absent"),
        ("run shapes.csv --threads many", "many"),
        ("run shapes.csv --cache warm", "hot, cold"),
        ("run shapes.csv --filter (", "("),
        ("run shapes.csv --dim 3", "NAME=SIZE"),
        ("run gem --shape 8x8x8", "gemm"),
        ("run gemm --shape 8x8", "m x n x k"),
        ("run max_pool --param windo=3", "window"),
        ("run shapes.csv --out shapes.csv", "overwrite an input"),
        ("run shapes.csv --out absent/a.json", "absent is not a folder"),
        ("run shapes.csv --out a.txt", ".json or .csv"),
        ("report shapes.csv --baseline absent.json", "absent.json"),
        ("report shapes.csv relu --baseline a.json", "one baseline for each"),
        ("compare shapes.csv shapes.csv", "shapes.csv is not readable as JSON"),
        ("lab shapes.csv", "shapes.csv"),
    ],
)
def test_bad_input_gets_one_line(cli, command, cause):
    done = cli(command)
    assert done.exit_code == 2 and not done.stdout
    assert done.stderr.startswith("Error: ") and done.stderr.count("\n") == 1 and cause in done.stderr


def test_a_stopped_run_keeps_its_rows_and_the_earlier_file(cli, row, tmp_path, monkeypatch):
    monkeypatch.setattr("perflab.runner.request.run", lambda *_, **__: Results([row("tuned", US)], {"stopped": True}))
    (tmp_path / "a.json").write_text("earlier")
    assert cli("run shapes.csv --out a.json").exit_code == 130
    assert (tmp_path / "a.json").read_text() == "earlier" and len(perflab.load("a.partial.json")) == 1


def test_compare_gates_only_when_asked(cli, row):
    Results([row("tuned", US, name="\x1b[2J")]).save("before.json")
    Results([row("tuned", 1.2 * US, name="\x1b[2J")]).save("after.json")
    assert r"\x1b[2J" in cli("compare before.json after.json").stdout
    options = ["", "--fail-slower 5%", "--fail-slower 30%", "--fail-slower 5"]
    assert [cli(f"compare before.json after.json {option}").exit_code for option in options] == [0, 1, 0, 2]
    Results([row("tuned", 1.2 * US, name="\x1b[2J", slowdown=1.2)]).save("after.json")
    done = cli("compare before.json after.json --fail-slower 5%")
    assert done.exit_code == 3 and "INCONCLUSIVE" in done.stdout and "PASS" not in done.stdout


def test_lab_copies_notebooks_and_keeps_an_edited_one(cli, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(notebook_files, "open_lab", lambda folder, options: opened.append((str(folder), options)))
    cli("lab --no-browser")
    report = tmp_path / "perflab-notebooks" / "report.ipynb"
    assert json.loads(report.read_bytes())["cells"]
    report.write_text("edited")
    assert "Keeping your" in cli("lab perflab-notebooks").stdout and report.read_text() == "edited"
    assert opened == [("perflab-notebooks", ("--no-browser",)), ("perflab-notebooks", ())]
    assert notebook_files.copy_notebooks(notebook_files.NOTEBOOKS) == []


def test_a_parameter_set_twice_is_refused():
    done = CliRunner().invoke(main, ["run", "sum_pool", "--param", "window=2", "--param", "window=3"])
    assert (done.exit_code, "both 2 and 3" in done.stderr) == (2, True)
