"""Run the report notebook, and keep it as a notebook or as one page that needs no network."""

from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import vl_convert
from nbconvert import TemplateExporter
from papermill.translators import PythonTranslator

from perflab.results import Results
from perflab.results.files import without_folders
from perflab.storage import write_whole
from perflab.views.display import LAB_VEGA_LITE
from perflab.views.notebook_files import NOTEBOOKS, execute
from perflab.views.report import Report


def write_report(report: Report, out: Path, progress: bool = True) -> None:
    """The notebook gets the results as files: measured outside it, they had a progress bar and a quieter machine."""
    with TemporaryDirectory() as folder:

        def saved(side: str, all_results: list[Results]) -> list[str]:
            paths = [Path(folder, f"{side}-{index}.json") for index in range(len(all_results))]
            for results, path in zip(all_results, paths, strict=True):
                results.save(path)
            return list(map(str, paths))

        baselines = report.baselines[: len(report.results)]
        inputs = {"workload": saved("after", report.results), "baseline": saved("before", baselines)}
        notebook = execute(NOTEBOOKS / "report.ipynb", {**inputs, "raise_on_failure": False}, progress=progress)
    text = as_page(notebook, report.title) if out.suffix.lower() == ".html" else as_notebook(notebook, report)
    write_whole(out, text.encode())


def as_notebook(notebook: Any, report: Report) -> str:
    """With the parameters that repeat it in place of the temporary files, and none of this machine's folders."""
    given = {"workload": report.sources, "baseline": report.baseline_files, **report.request.given}
    for name in given.keys() & {"workload", "baseline", "kernels"}:
        value = given[name]
        given[name] = without_folders(value if isinstance(value, str) else ", ".join(map(str, value)))
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            cell.source = PythonTranslator.codify(given)
    del notebook.metadata["papermill"]
    return nbformat.writes(notebook)


def as_page(notebook: Any, title: str) -> str:
    exporter = TemplateExporter(raw_template=(files("perflab.views") / "report.html.j2").read_text(encoding="utf-8"))
    vega = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", LAB_VEGA_LITE)
    page, _ = exporter.from_notebook_node(notebook, {"title": title, "vega": vega})
    return page
