"""The sections of notebooks/report.ipynb."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perflab.cases import Workload
from perflab.measure.row import FAILED, Row
from perflab.model import choose
from perflab.results import Comparison, Results, load, words
from perflab.results.table import grouped
from perflab.views import display
from perflab.views.request import Request, listed

MOST_ROWS = 1000  # in one table


class Report:
    """One or more workloads, each measured now or loaded from a results file, and perhaps set against a baseline."""

    def __init__(
        self, sources: Sequence[str], baselines: Sequence[str | Path], request: Request, progress: bool = True
    ) -> None:
        if not sources:
            raise ValueError("a report needs a workload or a results file")
        if baselines and len(baselines) != len(sources):
            raise ValueError(f"give one baseline for each workload, in order: {len(sources)}, not {len(baselines)}")
        self.sources, self.baseline_files, self.request = sources, baselines, request
        # Everything is read before anything is measured, so that a mistake shows at once.
        self.baselines = [load(path) for path in baselines]
        found = [load(source) if source.lower().endswith(".json") else request.read(source) for source in sources]
        if request.given and not any(isinstance(each, Workload) for each in found):
            raise ValueError(f"saved results are not measured again, so {' and '.join(request.given)} cannot apply")
        self.results: list[Results] = []
        for each in found:
            if not self.stopped:
                self.results.append(request.measure(each, progress) if isinstance(each, Workload) else each)
        self.comparisons = list(map(Comparison, self.baselines, self.results))

    @classmethod
    def of_parameters(cls, namespace: Mapping[str, Any]) -> "Report":
        """From the notebook's variables. papermill only warns of a misspelled parameter, so it is refused here."""
        options = list(vars(Request()))
        for name, value in namespace.items():
            if (
                isinstance(value, str | int | float | list | dict)
                and not name.startswith("_")
                and name not in ("In", "Out")
            ):
                choose("parameter", name, ["workload", "baseline", *options, "raise_on_failure"])
        request = Request(**{name: namespace[name] for name in options})
        return cls(listed(namespace["workload"]), listed(namespace["baseline"]), request, progress=False)

    @property
    def stopped(self) -> bool:
        return any(results.context.get("stopped") for results in self.results)

    @property
    def title(self) -> str:
        return ", ".join(map(name_of, self.results))

    def sentences(self) -> Iterator[str]:
        for index, results in enumerate(self.results):
            yield f"{name_of(results)}: {results.verdict}"
            yield from (f"Against the baseline: {each.verdict}" for each in self.comparisons[index : index + 1])

    def _each(self) -> Iterator[tuple[str, Results, list[Comparison]]]:
        for index, results in enumerate(self.results):
            heading = f"<h3>{escape(name_of(results))}</h3>" if len(self.results) > 1 else ""
            yield heading, results, self.comparisons[index : index + 1]

    def show_title(self) -> None:
        rows = [row for results in self.results for row in results.rows]
        failed = dict.fromkeys(row.kernel for row in rows if row.status in FAILED)
        checked = sum(row.status != "skipped" for row in rows)
        if failed:
            failures = sum(row.status in FAILED for row in rows)
            outcome = f"FAIL in {failures:,} of {words.counted(checked, 'result')}: {', '.join(failed)}."
        elif all("machine" in results.context for results in self.results) and checked:
            outcome = f"PASS: {words.counted(checked, 'result')} checked against the reference, and none is wrong."
        else:
            outcome = ""
        context = self.results[0].context
        byline = [words.machine_facts(context).get("CPU", ""), str(context.get("date", ""))[:10]]
        title = (
            f"<h1>Performance report: {escape(self.title)}</h1>{display.notes_html([', '.join(filter(None, byline))])}"
        )
        banner = display.verdict_html(outcome, not failed) if outcome else ""
        display.show_html(display.STYLE + display.page(title, banner), outcome)

    def show_findings(self) -> None:
        for heading, results, comparisons in self._each():
            changes = (
                display.verdict_html(f"Against the baseline: {each.verdict}", not each.failing) for each in comparisons
            )
            display.show_html(
                display.page(heading, display.verdict_html(results.verdict, results.ok), *changes), results.verdict
            )

    def show_correctness(self) -> None:
        for heading, results, _ in self._each():
            table = pd.DataFrame(map(tally, grouped(results.rows, attrgetter("kernel")).values()))
            show(heading, display.marks_html(results), display.table_html(table), display.left_out_html(results))

    def show_charts(self) -> None:
        for heading, results, comparisons in self._each():
            show(heading)
            if results.timed:
                display.show_chart(results.chart())
            if results.table["limit_fraction"].notna().any():
                display.show_chart(results.roofline())
            for comparison in comparisons:
                if len(comparison.table):
                    display.show_chart(comparison.chart())

    def show_tables(self) -> None:
        for heading, results, comparisons in self._each():
            table = display.results_table(results, MOST_ROWS)
            show(
                heading,
                display.folded(
                    words.counted(len(results), "row"), table, is_open=len(self.results) == 1 or len(results) <= 60
                ),
            )
            for each in comparisons:
                notes = [
                    f"Timed {side} only: {case}"
                    for side, cases in (("before", each.only_before), ("after", each.only_after))
                    for case in cases
                ]
                show(
                    display.folded(
                        "Against the baseline", display.comparison_table(each) + display.notes_html(notes), is_open=True
                    )
                )

    def show_machine(self) -> None:
        machines = grouped(self.results, lambda results: tuple(words.machine_facts(results.context).items()))
        for facts, group in machines.items():
            heading = f"<h3>{escape(', '.join(map(name_of, group)))}</h3>" if len(machines) > 1 else ""
            rows = "".join(f"<tr><th>{escape(name)}</th><td>{escape(value)}</td></tr>" for name, value in facts)
            show(heading, f'<div class="perflab-table perflab-facts"><table>{rows}</table></div>')

    def raise_for_failures(self) -> None:
        Results(row for results in self.results for row in results.rows).raise_for_failures()


def name_of(results: Results) -> str:
    return str(results.context.get("workload") or "results")


def show(*parts: str) -> None:
    if any(parts):
        display.show_html(display.page(*parts), "")


def tally(rows: list[Row]) -> dict[str, Any]:
    counts = Counter("failed" if row.status in FAILED else row.status for row in rows)
    return {
        "kernel": rows[0].kernel,
        **{status: str(counts[status] or "") for status in ("ok", "inexact", "failed", "skipped")},
        "max_error": float(np.fmax.reduce([row.max_error for row in rows])),
        "note": next(
            (row.stand_in or row.message for row in rows if row.stand_in or row.status in ("skipped", "inexact")), ""
        ),
    }
