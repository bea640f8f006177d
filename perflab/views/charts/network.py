"""A network: the whole pass for each kernel, then where its time goes, layer by layer."""

from math import ceil

import altair as alt
import pandas as pd

from perflab.results import Results, words
from perflab.views.charts import style
from perflab.views.charts.bars import bar_chart, bar_table
from perflab.views.charts.metrics import TIME, TOOLTIP, Metric, axis_title, measure, tips
from perflab.views.charts.panels import facts, labels

MAX_PASSES = 4  # the longest are drawn layer by layer; all are in the bars
RESOLVE = {"scale": {"color": "independent", "shape": "independent"}}


def network(results: Results, metric: Metric, baseline: str | None, width: int) -> style.Figure:
    whole = Results(results.pass_rows, results.context)
    passes = bar_table(whole, TIME, None, whole.table.case)
    if passes.empty:
        return style.notice("No kernel has run a whole pass.", width)
    top = bar_chart(passes, "Time of one pass", TIME, width)
    charts: list[alt.Chart | alt.LayerChart] = [top.properties(title="The whole pass", data=style.source("passes"))]

    inside = Results([row for row in results.rows if row.network], results.context)
    table = measure(inside, metric, baseline)
    kinds = facts(inside)[["operator", "dtype", "threads", "cache", "misalign"]]
    table["pass"] = labels(pd.concat([table.network, kinds], axis=1))
    table["layer"] = table.point.groupby(table["pass"]).rank(method="dense")
    table["total"] = table.seconds * table["count"]
    groups = dict(list(table[table.seconds > 0].groupby("pass", sort=False)))
    groups = {name: layers for name, layers in groups.items() if layers.layer.max() > 1}
    leaders = {name: leader(layers) for name, layers in groups.items()}
    longest = sorted(groups, key=lambda name: -leaders[name].total.sum())[:MAX_PASSES]
    tables = {"passes": passes}
    for index, name in enumerate(name for name in groups if name in longest):
        layers, best, count = groups[name], leaders[name], int(groups[name].layer.max())
        share = best.total / best.total.sum()
        tables[f"shares{index}"] = tips(best, TIME).assign(
            layer=best.layer, value=best.total, note=share.map(words.percent) + " of the pass"
        )
        shown = layers[layers.value > 0]
        tables[f"layers{index}"] = tips(shown, metric).join(shown[["layer", "value", "ceiling"]])
        title = f"Where the time of {best.kernel.iloc[0]} goes{name and ': '}{name}"
        charts += [
            shares(best, count, width).properties(title=title, data=style.source(f"shares{index}")),
            by_layer(shown, metric, count, width).properties(data=style.source(f"layers{index}")),
        ]
    return style.finish(style.Stack(vconcat=charts, spacing=12, resolve=RESOLVE), **tables)


def leader(layers: pd.DataFrame) -> pd.DataFrame:
    """The rows of the fastest among the kernels that ran the most layers."""
    return min((own for _, own in layers.groupby("kernel")), key=lambda own: (-len(own), own.total.sum()))


def along_pass(count: int, title: str | None) -> alt.X:
    step = 1 if count <= 20 else 5 * ceil(count / 75)
    ticks = list(range(step, count + 1, step))
    axis = alt.Axis(title=title, values=ticks, format="d", grid=False, labels=bool(title), ticks=bool(title))
    return alt.X("layer:Q", scale=alt.Scale(domain=[0.5, count + 0.5], nice=False), axis=axis)


def mark_width(count: int, width: int) -> float:
    return min(max(0.75 * width / count, 1), 40)


def shares(best: pd.DataFrame, count: int, width: int) -> alt.Chart:
    y = alt.Y("value:Q", axis=alt.Axis(title="Time", labelExpr=TIME.labels, tickCount=3), stack=None)
    colour, _ = style.by_kernel(best.kernel, legend=False)
    bars = alt.Chart(width=width - 30, height=80).mark_bar(size=mark_width(count, width), tooltip=TOOLTIP)
    return bars.encode(x=along_pass(count, None), y=y, color=colour)


def by_layer(layers: pd.DataFrame, metric: Metric, count: int, width: int, height: int = 170) -> alt.LayerChart:
    span = style.extent(layers.value, layers.ceiling)
    y = alt.Y("value:Q", **style.log_axis(axis_title(metric, layers), span, metric.labels, ticks=height // 18))
    x = along_pass(
        count, "Layer, in the order of the pass" + ". Grey marks are the machine's limit" * bool(layers.ceiling.count())
    )
    colour, shape = style.by_kernel(layers.kernel)
    base = alt.Chart().encode(x=x)
    limit = base.mark_tick(color=style.GREY, orient="horizontal", size=mark_width(count, width), thickness=1.5).encode(
        y="ceiling:Q"
    )
    line = base.mark_line(strokeWidth=1, opacity=0.55).encode(y=y, color=colour)
    dots = base.mark_point(filled=True, opacity=1, size=34 if count <= 100 else 10, tooltip=TOOLTIP)
    return alt.LayerChart(
        layer=[line, limit, dots.encode(y=y, color=colour, shape=shape)], width=width - 30, height=height
    )
