"""Comparisons and gates, for a terminal and for a notebook."""

import textwrap
from math import isfinite

import pandas as pd

from perflab.results import Comparison, words
from perflab.results.decision import Gate
from perflab.results.unpaired import UNCHANGED
from perflab.views import display
from perflab.views.terminal import WIDTH, columns, listing, paragraphs


def change_lines(table: pd.DataFrame) -> list[dict[str, str]]:
    """The cells that people read, for rows that have two times and their ratio."""
    return [
        {
            "case": row["case"],
            "kernel": row.get("kernel", ""),
            "before": words.duration(row["seconds_before"]),
            "after": words.duration(row["seconds_after"]),
            "ratio": f"{row['ratio']:.3f}" if isfinite(row["ratio"]) else "",
            "interval": f"{row['ratio_low']:.3f} to {row['ratio_high']:.3f}" if isfinite(row["ratio_high"]) else "",
            "of means": f"{row['mean_ratio']:.3f}" if means_differ(row["ratio"], row.get("mean_ratio")) else "",
            "verdict": row["verdict"],
        }
        for row in table.to_dict("records")
    ]


def means_differ(ratio: float, mean_ratio: float | None) -> bool:
    return mean_ratio is not None and abs(mean_ratio / ratio - 1) > UNCHANGED


def unmatched(comparison: Comparison) -> dict[str, list[str]]:
    return {
        "Failing": comparison.failing,
        "Now too slow to run": comparison.too_slow,
        "Timed before only": comparison.only_before,
        "Timed after only": comparison.only_after,
    }


def comparison_text(comparison: Comparison) -> str:
    return paragraphs(
        columns(change_lines(comparison.table)),
        *(listing(f"{title}:", cases) for title, cases in unmatched(comparison).items()),
        textwrap.fill(comparison.verdict, WIDTH),
    )


def comparison_html(comparison: Comparison, max_rows: int = 300) -> str:
    """Changes come first, so that a table which is cut short keeps them."""
    table = display.table_html(pd.DataFrame(change_lines(comparison.ranked)), max_rows)
    notes = [[f"{title}: {case}" for case in cases] for title, cases in unmatched(comparison).items()]
    return table + "".join(map(display.notes_html, notes))


def gate_text(gate: Gate) -> str:
    return paragraphs(listing(gate.verdict, gate.reasons) or gate.verdict)


def show_comparison(comparison: Comparison) -> None:
    verdict = display.verdict_html(comparison.verdict, not comparison.regressed)
    display.show_html(display.STYLE + display.page(verdict), comparison.verdict)
    display.show_chart(comparison.chart())
    display.show_html(display.page(display.folded("Table", comparison_html(comparison))), "<see .table>")
