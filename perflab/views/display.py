"""Results as a notebook shows them: the verdict, a mark for each kernel, a chart that needs no network, and tables."""

import base64
from collections.abc import Callable
from html import escape
from importlib.resources import files
from math import isfinite
from typing import Any

import pandas as pd
import vl_convert
from IPython.display import display

from perflab.bench.row import FAILED, Row
from perflab.checks.outcome import size_text
from perflab.results import Results, words
from perflab.results.ratios import against, net_times, speedups
from perflab.results.table import CASE_COLUMNS, grouped
from perflab.views.palette import looks

STYLE = f"<style>{(files('perflab.views') / 'results.css').read_text(encoding='utf-8')}</style>"
LAB_VEGA_LITE = "5.8"  # of the releases that vl-convert has, the nearest to the one that JupyterLab draws with
MAX_ROWS = 300
MAX_NOTES = 8


def bundle(chart: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A chart's data and metadata by MIME type: Vega-Lite for JupyterLab, and a picture for everywhere else."""
    spec = chart.to_dict(validate=False) | {"$schema": "https://vega.github.io/schema/vega-lite/v5.json"}
    picture = vl_convert.vegalite_to_png(spec, vl_version=LAB_VEGA_LITE, scale=1.5, allowed_base_urls=[])
    data = {
        "application/vnd.vegalite.v5+json": spec,
        "image/png": base64.b64encode(picture).decode(),
        "text/plain": "<perflab chart>",
    }
    width = int.from_bytes(picture[16:20])  # in a PNG's header
    return data, {"image/png": {"width": round(width / 1.5)}}


def show_chart(chart: Any) -> None:
    data, metadata = bundle(chart)
    display(data, metadata=metadata, raw=True)


def show_html(html: str, text: str) -> None:
    display({"text/html": html, "text/plain": text}, raw=True)


def page(*parts: str) -> str:
    """Lab typesets what stands between dollar signs as mathematics, unless told not to."""
    return f'<div class="perflab tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def headline(verdict: str) -> tuple[str, str]:
    """The first sentence, and the rest."""
    first, stop, rest = verdict.partition(". ")
    return first + stop.strip(), rest


def verdict_html(verdict: str, ok: bool = True) -> str:
    first, rest = map(escape, headline(verdict))
    return f'<p class="perflab-verdict{"" if ok else " perflab-bad"}">{first} <span>{rest}</span></p>'


def folded(title: str, content: str, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escape(title)}</summary>{content}</details>"


def notes_html(lines: list[str], kind: str = "") -> str:
    return "".join(
        f'<div class="perflab-note {kind}">{escape(line)}</div>' for line in words.first_few(lines, MAX_NOTES)
    )


def mark(rows: list[Row], colour: str, checked: bool) -> str:
    by_status = grouped(rows, lambda row: row.status)
    status = next(status for status in (*FAILED, "inexact", "ok", "skipped") if status in by_status)
    kind, sign = (
        ("fail", "\u2717") if status in FAILED else ("skip", "\u2013") if status == "skipped" else ("pass", "\u2713")
    )
    if status == "ok" and not checked:
        status, kind, sign = "not checked", "skip", "?"
    counts = ", ".join(f"{len(group):,} {name}" for name, group in by_status.items())
    reason = next((f": {row.message}" for row in rows if row.message), "")
    return (
        f'<span class="perflab-mark perflab-{kind}" title="{escape(counts + reason)}">'
        f'<i style="background:{colour}"></i>'
        f"{escape(rows[0].kernel)} <b>{sign}{'' if status == 'ok' else ' ' + status}</b></span>"
    )


def marks_html(results: Results) -> str:
    """Pass or fail for each kernel, then each one's first failure in full."""
    kernels = grouped(results.rows, lambda row: row.kernel)
    colours = looks(kernels)
    marks = "".join(mark(rows, colours[kernel][0], results.checked) for kernel, rows in kernels.items())
    firsts = [rows[0] for rows in grouped(results.failures, lambda row: row.kernel).values()]
    failures = [f"{row.kernel}, {words.case_text(row)}: {row.message}" for row in firsts]
    return f'<div class="perflab-marks">{marks}</div>{notes_html(failures, "perflab-bad")}'


def left_out_html(results: Results) -> str:
    left_out = results.context.get("left_out", [])
    return folded(f"Left out of the workload: {len(left_out):,}", notes_html(left_out)) if left_out else ""


def in_billions(rate: float) -> str:
    return words.digits(rate / 1e9)


# A column's heading, and how its numbers read.
_NUMBERS: dict[str, tuple[str, Callable[[float], str]]] = {
    "seconds": ("time", words.duration),
    "net_seconds": ("less call", words.duration),
    "spread": ("\u00b1", lambda fraction: f"{fraction:.1%}"),
    "bytes_per_second": ("GB/s", in_billions),
    "ops_per_second": ("GOP/s", in_billions),
    "useful_ops_per_second": ("useful GOP/s", in_billions),
    "items_per_second": ("elements/s", lambda rate: words.rate(rate, "").removesuffix("/s")),
    "limit_fraction": ("of limit", words.percent),
    "max_error": ("max error", size_text),
    "max_ulps": ("in ULPs", size_text),
    "speedup": ("speed-up", words.times),
    "baseline": ("over", str),
    **{name: (name.replace("_", " "), "{:.3f}".format) for name in ("ratio", "ratio_low", "ratio_high")},
    **{f"seconds_{side}": (side, words.duration) for side in ("before", "after")},
}
_CASE = [column for column in CASE_COLUMNS if column != "kernel"]


def table_html(frame: pd.DataFrame, most: int = MAX_ROWS) -> str:
    """Any table, with known columns in human units, all text escaped, and empty columns left out."""
    columns = {}
    for name, column in frame.head(most).items():
        title, form = _NUMBERS.get(str(name), (str(name), words.digits))
        cells = [(form(cell) if isfinite(cell) else "") if isinstance(cell, float) else str(cell) for cell in column]
        if any(cells):
            kind = ' class="perflab-number"' if name in _NUMBERS or pd.api.types.is_numeric_dtype(column) else ""
            columns[f"<th{kind}>{escape(title)}</th>"] = [f"<td{kind}>{escape(cell)}</td>" for cell in cells]
    body = "".join(f"<tr>{''.join(cells)}</tr>" for cells in zip(*columns.values(), strict=True))
    cut = notes_html(
        [f"The first {most:,} of {len(frame):,} rows; the saved results have them all."] * (len(frame) > most)
    )
    table = f"<table><thead><tr>{''.join(columns)}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="perflab-table">{table}</div>{cut}'


def readable(table: pd.DataFrame, rows: list[Row], most: int = MAX_ROWS, paired: bool = True) -> str:
    """The columns that people read. Failures come first where the table is cut short."""
    ratios = speedups(rows, paired=paired)
    table = table.assign(
        name=[words.given_name(row) for row in rows],
        net_seconds=net_times(ratios),
        speedup=[each.value for each in ratios],
        baseline=[against(each) for each in ratios],
    )
    if len(table) > most:
        table = table.sort_values("status", key=lambda status: ~status.isin(FAILED), kind="stable")
    table = table.assign(
        spread=(table.seconds_high - table.seconds_low) / 2 / table.seconds,
        seconds=table.seconds.map(words.duration).where(table.seconds > 0, table.status),
        status=table.status
        + table.noisy.map({True: ", noisy", False: ""})
        + table.fresh.map({True: ", fresh data", False: ""}),
        message=table.message.where(table.message != "", table.stand_in),
    )
    varied = [name for name in _CASE if name in table and (name == "shape" or table[name].nunique() > 1)]
    if "params" in varied and table.groupby(["operator", "dtype"]).params.nunique().max() == 1:
        varied.remove("params")  # they only follow the dtype
    padded = ["useful_ops_per_second"] * bool(table.useful_ops.between(1, table.ops - 1).any())
    rates = ["bytes_per_second", "ops_per_second", *padded, "items_per_second"]
    wanted = [
        *varied,
        "kernel",
        "seconds",
        "net_seconds",
        "spread",
        "speedup",
        "baseline",
        *rates,
        "limit_fraction",
        "bound",
    ]
    return table_html(
        table[[name for name in [*wanted, "status", "max_error", "max_ulps", "message"] if name in table]], most
    )


def results_table(results: Results, most: int = MAX_ROWS) -> str:
    """The whole passes, if there are any, then every row."""
    if not results.rows:
        return ""
    passes = readable(results.passes, results.pass_rows) if results.pass_rows else ""
    both = passes + readable(results.table, results.rows, most, results.paired)
    is_net = f">{_NUMBERS['net_seconds'][0]}</th>" in both
    return both + notes_html(["Speed-ups are of the time less an empty call, where that is given."] * is_net)


def show_results(results: Results) -> None:
    head = verdict_html(results.verdict, results.ok), marks_html(results), left_out_html(results)
    show_html(STYLE + page(*head), results.verdict)
    if (results.table.seconds > 0).any():
        show_chart(results.chart())
    if results.rows:
        table = folded(f"Table: {words.counted(len(results), 'row')}", results_table(results), len(results) <= 16)
        show_html(page(table), f"<{len(results):,} rows; see .table>")
