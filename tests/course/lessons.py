"""Run a lesson as it is committed, followed by each folded solution and its grading cell once more."""

import re

import nbformat

from perflab.views.grading import marks
from perflab.views.notebook_files import NOTEBOOKS, execute

LESSONS = sorted(NOTEBOOKS.glob("[0-9]-*.ipynb"))


def read(lesson):
    return nbformat.read(lesson, as_version=4)


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def solutions(notebook):
    return [re.search(r"```python\n(.*?)```", cell.source, re.DOTALL)[1] for cell in tagged(notebook, "solution")]


def run_with_solutions(lesson, folder, quick, afterwards=()):
    """The executed notebook, the starters' marks and the solutions'. `afterwards` is code for further cells."""
    notebook = read(lesson)
    pairs = list(zip(solutions(notebook), tagged(notebook, "grade"), strict=True))
    added = [*afterwards, *(source for solution, grade in pairs for source in (solution, grade.source))]
    notebook.cells += map(nbformat.v4.new_code_cell, added)
    executed = execute(notebook, {"quick": quick}, cwd=folder, timeout=600)
    found = marks(executed)
    return executed, found[: len(pairs)], found[len(pairs) :]
