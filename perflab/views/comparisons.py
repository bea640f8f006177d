"""Comparisons and gates, for a terminal and for a notebook."""

import textwrap
from math import isfinite

from perflab.results import Comparison, words
from perflab.results.comparison import Gate
from perflab.views.display import STYLE, folded, page, show_chart, show_html, table_html, verdict_html
from perflab.views.terminal import WIDTH, columns, listing, paragraphs


def comparison_text(comparison: Comparison) -> str:
    lines = [
        {
            "case": row["case"],
            "kernel": row["kernel"],
            "before": words.duration(row["seconds_before"]),
            "after": words.duration(row["seconds_after"]),
            "ratio": f"{row['ratio']:.3f}",
            "95% interval": f"{row['ratio_low']:.3f} to {row['ratio_high']:.3f}" if isfinite(row["ratio_low"]) else "",
            "verdict": row["verdict"],
        }
        for row in comparison.table.to_dict("records")
    ]
    return paragraphs(
        columns(lines),
        listing("Timed before only:", comparison.only_before),
        listing("Timed after only:", comparison.only_after),
        listing("Failing:", comparison.failing),
        textwrap.fill(comparison.verdict, WIDTH),
    )


def gate_text(gate: Gate, threshold: str) -> str:
    passed = f"PASS: no case is surely more than {threshold} slower."
    return "\n" + paragraphs(listing(f"FAIL: the gate at {threshold} tripped.", gate.reasons) or passed)


def show_comparison(comparison: Comparison) -> None:
    show_html(STYLE + page(verdict_html(comparison.verdict)), comparison.verdict)
    show_chart(comparison.chart())
    show_html(page(folded("Table", table_html(comparison.table))), "<see .table>")
