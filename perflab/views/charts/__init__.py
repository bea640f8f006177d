"""Altair charts of results. `chart` picks the form that fits the cases; every chart shows without a network."""

from perflab.results import Results
from perflab.views.charts import style
from perflab.views.charts.bars import MAX_BARS, few_cases
from perflab.views.charts.changes import comparison
from perflab.views.charts.hardware import roofline
from perflab.views.charts.metrics import SPEEDUP, measure, metric_for
from perflab.views.charts.network import network
from perflab.views.charts.panels import arrange
from perflab.views.charts.sizes import against_size
from perflab.views.charts.survey import contenders, survey

__all__ = ["chart", "comparison", "form", "roofline"]
MAX_GROUPS = 16


def chart(
    results: Results,
    y: str | None = None,
    x: str | None = None,
    baseline: str | None = None,
    *,
    pinned: Results | None = None,
    width: int = style.WIDTH,
) -> style.Figure:
    """`y` and `x` are columns of the table; `y` may also be GB/s, GOP/s, elements/s, time or speed-up.

    A `baseline` alone asks for the speed-up over it. A `pinned` run is drawn dotted behind a sweep.
    """
    if not results.rows:
        return style.notice("Nothing was timed.", width)
    y = y or ("speed-up" if baseline else None)
    metric = metric_for(results.table, y)
    if not (results.table.seconds > 0).any():
        return style.notice("Nothing was timed.", width)
    if not (measure(results, metric, baseline).value > 0).any():
        return style.notice(f"These results have no figures for {metric.title}.", width)
    fitting = form(results, x, baseline)
    if fitting == "network":
        return network(results, metric, baseline, width)
    if fitting == "bars":
        return few_cases(results, metric, baseline, width)
    if fitting == "survey" and (y is None or metric is SPEEDUP):
        return survey(contenders(results, baseline), width)
    return against_size(results, arrange(results, x), metric, baseline, pinned, width)


def form(results: Results, x: str | None = None, baseline: str | None = None) -> str:
    """network, lines (a sweep), bars (a few cases), survey (many, with a rival) or dots (many, without)."""
    if x is None and results.pass_rows:
        return "network"
    plan, table = arrange(results, x), results.table
    if plan.lines or x is not None:
        return "lines" if plan.lines else "dots"
    if not plan.x or (table.point.nunique() <= MAX_GROUPS and (table.status != "skipped").sum() <= MAX_BARS):
        return "bars"
    return "survey" if len(contenders(results, baseline)) else "dots"
