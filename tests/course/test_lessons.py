import re
from xml.etree import ElementTree

import pytest

from perflab.views.notebook_files import NOTEBOOKS
from tests.course.lessons import LESSONS, read, run_with_solutions, tagged

each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)

# What the prose says of a lesson's own results, where no clock is involved.
FACTS = {
    "2": ["len(set(totals.values())) > 1", "allowed > long.max()", "-99 in out"],
    "3": ["relu.ok and both.ok"],
    "4": ["[each.summary.vectorised for each in listings] == [False, True]", "by_channels.ok", "(out == 2 * a).all()"],
    "5": ["not chained.summary.vectorised", "plain.ok and chains.ok and extremes.ok"],
    "6": ["pooling.ok and products.ok", "trade['largest error'].is_monotonic_increasing"],
    "7": [
        "by_rows.summary.vectorised and by_rows.summary.stores",
        "tiled.summary.vectorised and not tiled.summary.stores",
        "loads_per_multiply_add(tiled, shape) < 1 < loads_per_multiply_add(by_rows, shape)",
        "(ladder.table.status == 'ok').all()",
    ],
    "8": ["network.ok and padded.ok and threaded.ok", "'<html' in open('lesson-8.html', encoding='utf-8').read()"],
}


def test_there_are_eight_lessons():
    assert [lesson.name[0] for lesson in LESSONS] == list("12345678")


@each_lesson
def test_a_lesson_has_its_parts_and_no_outputs(lesson):
    notebook = read(lesson)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for part in ("**You will learn**", "**Predict.**", "## Exercises", "## What to remember"):
        assert part in prose
    order = [tag for cell in notebook.cells for tag in cell.metadata.get("tags", [])]
    exercises = prose.count("### Exercise ")
    assert exercises >= 2
    assert order == ["parameters", *["starter", "grade", "hint", "solution"] * exercises]
    assert all(cell.source.startswith("<details>") for cell in tagged(notebook, "solution"))
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_links_lead_somewhere_and_every_figure_is_shown():
    cells = [cell for lesson in LESSONS for cell in read(lesson).cells if cell.cell_type == "markdown"]
    linked = {NOTEBOOKS / link for cell in cells for link in re.findall(r"\]\(([\w/-]+\.\w+)\)", cell.source)}
    assert [path for path in linked if not path.exists()] == []
    for figure in (NOTEBOOKS / "figures").iterdir():
        assert figure in linked
        assert ElementTree.parse(figure).getroot().tag.endswith("svg")


@each_lesson
def test_a_lesson_runs_and_only_the_solutions_pass(lesson, tmp_path):
    facts = [f"assert {fact}" for fact in FACTS.get(lesson.name[0], [])]
    executed, starters, solutions = run_with_solutions(lesson, tmp_path, quick=True, afterwards=facts)
    assert list(starters.exercise) == list(solutions.exercise)
    assert len(solutions) == len(tagged(executed, "grade"))
    assert not starters.ok.any(), starters
    assert solutions.ok.all(), solutions
    shown = [output.get("data", {}) for cell in executed.cells for output in cell.get("outputs", [])]
    assert not [text for each in shown if re.search(r"\bnan\b", text := each.get("text/markdown", ""))]
