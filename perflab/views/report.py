"""The sections of notebooks/report.ipynb."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from math import isnan
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from perflab.bench.row import FAILED, Row
from perflab.cases import Workload
from perflab.model import choose
from perflab.results import Comparison, Results, load, words
from perflab.results.table import grouped
from perflab.runner.request import Request, listed
from perflab.views import charts, display
from perflab.views.comparisons import comparison_html

MAX_ROWS = 1000  # in one table
CHART_WIDTH = 800
AGAINST = "Against the baseline: {}"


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
        return any(results.stopped for results in self.results)

    @property
    def title(self) -> str:
        return ", ".join(map(name_of, self.results))

    def sentences(self) -> Iterator[str]:
        for index, results in enumerate(self.results):
            yield f"{name_of(results)}: {results.verdict}"
            yield from (AGAINST.format(each.verdict) for each in self.comparisons[index : index + 1])

    def _each(self) -> Iterator[tuple[str, Results, list[Comparison]]]:
        for index, results in enumerate(self.results):
            heading = f"<h3>{escape(name_of(results))}</h3>" if len(self.results) > 1 else ""
            yield heading, results, self.comparisons[index : index + 1]

    def show_title(self) -> None:
        rows = [row for results in self.results for row in results.rows if row.status != "skipped"]
        failed = [row.kernel for row in rows if row.status in FAILED]
        checked = words.counted(len(rows), "result")
        checks = [results.checked and results.context.get("machine") for results in self.results]
        if failed:
            outcome = f"FAIL in {len(failed):,} of {checked}: {', '.join(dict.fromkeys(failed))}."
        elif self.stopped:
            outcome = f"STOPPED before its end, after {checked}."
        elif rows and all(checks):
            outcome = f"PASS: {checked} checked against the reference, and none is wrong."
        else:
            outcome = f"{'Not everything' if rows and any(checks) else 'Nothing'} here was checked by perflab."
        regressed = [baseline_name(each.before) for each in self.comparisons if each.regressed]
        if regressed and not failed:
            outcome = f"SLOWER than the baseline, {', '.join(regressed)}. {outcome.removeprefix('PASS: ')}"
        context = self.results[0].context
        subject = self.title if len(self.results) == 1 else words.counted(len(self.results), "workload")
        byline = ", ".join(filter(None, [words.machine_facts(context).get("CPU"), str(context.get("date", ""))[:10]]))
        title = f"<h1>Performance report: {escape(subject)}</h1>{display.notes_html([byline])}"
        verdict = display.verdict_html(outcome, not failed and not regressed)
        display.show_html(display.STYLE + display.page(title, verdict), outcome)

    def show_findings(self) -> None:
        for heading, results, comparisons in self._each():
            about = display.notes_html([str(text)]) if (text := results.context.get("description")) else ""
            findings = [display.verdict_html(results.verdict, results.ok)]
            findings += [display.verdict_html(AGAINST.format(each.verdict), not each.regressed) for each in comparisons]
            display.show_html(display.page(heading, about, *findings), results.verdict)

    def show_correctness(self) -> None:
        for heading, results, _ in self._each():
            table = pd.DataFrame(map(tally, grouped(results.rows, attrgetter("kernel")).values())).fillna("")
            show(heading, display.marks_html(results), display.table_html(table), display.left_out_html(results))

    def show_charts(self) -> None:
        for heading, results, comparisons in self._each():
            show(heading)
            for comparison in comparisons:
                display.show_chart(charts.comparison(comparison, width=CHART_WIDTH))
            display.show_chart(charts.chart(results, width=CHART_WIDTH))
            if results.table["limit_fraction"].notna().any():
                display.show_chart(charts.roofline(results, width=CHART_WIDTH))

    def show_tables(self) -> None:
        for heading, results, comparisons in self._each():
            table = display.results_table(results, MAX_ROWS)
            show(heading, display.folded(words.counted(len(results), "row"), table, is_open=len(self.results) == 1))
            for each in comparisons:
                show(display.folded("Against the baseline", comparison_html(each, MAX_ROWS), is_open=True))

    def show_machine(self) -> None:
        facts = [(results, words.machine_facts(results.context)) for results in self.results]
        machines = grouped(facts, lambda pair: tuple(map(pair[1].get, words.HARDWARE)))
        for group in machines.values():
            heading = f"<h3>{escape(', '.join(name_of(each) for each, _ in group))}</h3>" if len(machines) > 1 else ""
            merged = grouped((item for _, each in group for item in each.items()), itemgetter(0))
            lines = []
            for name, items in merged.items():
                values = dict.fromkeys(part for _, value in items for part in value.split(", "))
                lines.append(f"<tr><th>{escape(name)}</th><td>{escape(', '.join(values))}</td></tr>")
            show(heading, f'<div class="perflab-table perflab-facts"><table>{"".join(lines)}</table></div>')

    def raise_for_failures(self) -> None:
        Results(row for results in self.results for row in results.rows).raise_for_failures()


def name_of(results: Results) -> str:
    return str(results.context.get("workload") or "results")


def baseline_name(results: Results) -> str:
    """Not by its file, since a report's notebook is given temporary copies."""
    date = str(results.context.get("date", ""))[:16].replace("T", " ")
    return f"{name_of(results)} of {date}" if date else name_of(results)


def show(*parts: str) -> None:
    if any(parts):
        display.show_html(display.page(*parts), "")


def tally(rows: list[Row]) -> dict[str, str]:
    counts = Counter("failed" if row.status in FAILED else row.status for row in rows)
    measured = grouped((row for row in rows if not isnan(row.max_error)), attrgetter("dtype"))
    errors = {f"max error {dtype}": f"{max(row.max_error for row in same):.2g}" for dtype, same in measured.items()}
    stand_ins = (f"a stand-in: {row.stand_in}" for row in rows if row.stand_in)
    reasons = (row.message for row in rows if row.status in ("skipped", "inexact"))
    return {
        "kernel": rows[0].kernel,
        **{status: str(counts[status] or "") for status in ("ok", "inexact", "failed", "skipped")},
        **errors,
        "note": next(stand_ins, "") or next(reasons, ""),
    }
