import json
import sys

import nbformat
import pytest
from click.testing import CliRunner
from papermill import PapermillExecutionError

from perflab.cli import main
from perflab.results import Results
from perflab.views.notebook_files import NOTEBOOKS, execute
from perflab.views.report import Report


def test_the_kept_notebook_has_pictures_and_no_folders(row, context, tmp_path):
    Results([row("tuned", 1e-6), row("numpy", 2e-6)], context).save(tmp_path / "a.json")
    done = CliRunner().invoke(main, ["report", str(tmp_path / "a.json"), "--out", str(tmp_path / "a.ipynb")])
    assert done.exit_code == 0 and "2.0x as fast as numpy" in done.stdout
    text = (tmp_path / "a.ipynb").read_text(encoding="utf-8")
    nbformat.validate(nbformat.reads(text, 4))
    assert '"image/png"' in text and r"workload = \"a.json\"" in text
    assert not any(folder in text for folder in (tmp_path.name, str(NOTEBOOKS), sys.prefix))


def test_papermill_measures_on_this_interpreter_and_fails_for_a_wrong_kernel(tmp_path, monkeypatch):
    decoy = tmp_path / "kernels" / "python3"
    decoy.mkdir(parents=True)
    (decoy / "kernel.json").write_text(json.dumps({"argv": ["absent"], "display_name": "", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    (tmp_path / "mine.py").write_text("def wrong(x):\n    return abs(x)\n")
    (tmp_path / "shapes.csv").write_text("operator,dtype,shape\nrelu,f32,1000\n")
    parameters = {
        "workload": str(tmp_path / "shapes.csv"),
        "kernels": f"{tmp_path / 'mine.py'}:wrong",
        "threads": "[1]",
    }
    with pytest.raises(PapermillExecutionError, match="1 of 1 rows failed"):
        execute(NOTEBOOKS / "report.ipynb", parameters)


def test_a_misspelled_parameter_is_refused():
    with pytest.raises(ValueError, match="'worklaod'; choose from workload"):
        Report.of_parameters({"workload": "relu", "worklaod": "googlenet"})
