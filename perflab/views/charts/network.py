"""A network: the whole pass for each kernel, then where its time goes, layer by layer."""

import altair as alt
import pandas as pd

from perflab.results import Results
from perflab.views.charts import style
from perflab.views.charts.bars import bar_chart, bar_table, limit_note
from perflab.views.charts.metrics import TIME, TOOLTIP, Metric, axis_title, measure, tips
from perflab.views.charts.panels import facts, labels

MOST_PASSES = 6  # drawn layer by layer; each is in the bars


def network(results: Results, metric: Metric | None, baseline: str | None, width: int) -> style.Figure:
    whole = Results(results.pass_rows, results.context)
    passes = bar_table(whole, TIME, None, whole.table.case)
    if passes.empty:
        return style.notice("No kernel has run a whole pass.", width)
    top = bar_chart(passes, "Time of one pass" + limit_note(passes), TIME, width, legend=False)
    charts = [top.properties(title="The whole pass", data=style.source("passes"))]

    inside = Results([row for row in results.rows if row.network], results.context)
    shown = metric or TIME
    table = measure(inside, shown, baseline)
    if shown is TIME:  # a layer that is repeated weighs that much more
        table[["value", "low", "high", "ceiling"]] = table[["value", "low", "high", "ceiling"]].mul(table["count"], axis=0)
    words = facts(inside)[["operator", "dtype", "threads", "cache", "misalign"]]
    table["pass"] = labels(pd.concat([table.network, words], axis=1))
    table["layer"] = table.point.groupby(table["pass"]).rank(method="dense")
    table = table[table.value > 0]
    tables = {"passes": passes}
    by_time = sorted(table.groupby("pass", sort=False), key=lambda each: -each[1].seconds.sum())
    for index, (name, layers) in enumerate(by_time[:MOST_PASSES]):
        tables[f"layers{index}"] = tips(layers, shown).join(layers[["layer", "value", "ceiling"]])
        chart = by_layer(layers, shown, list(table.kernel.unique()), width, 220 if len(by_time) == 1 else 150)
        charts.append(chart.properties(title=f"Layer by layer{name and ': '}{name}", data=style.source(f"layers{index}")))
    stack = style.Stack(vconcat=charts, spacing=22, resolve={"scale": {"color": "independent", "shape": "independent"}})
    return style.finish(stack, **tables)


def by_layer(layers: pd.DataFrame, metric: Metric, kernels: list[str], width: int, height: int) -> alt.LayerChart:
    count = int(layers.layer.max())
    axis = alt.Axis(title="Layer, in the order of the pass", tickMinStep=1, format="d", grid=False)
    x = alt.X("layer:Q", scale=alt.Scale(domain=[0.5, count + 0.5], nice=False), axis=axis)
    span = style.extent(layers.value, layers.ceiling)
    y = alt.Y("value:Q", **style.log_axis(axis_title(metric, layers), span, metric.labels, ticks=height // 22))
    colour, shape = style.by_kernel(kernel for kernel in kernels if kernel in set(layers.kernel))
    base = alt.Chart().encode(x=x)
    step = min(max(width / count - 2, 1), 24)
    limit = base.mark_tick(color=style.GREY, orient="horizontal", size=step, thickness=1.5).encode(y="ceiling:Q")
    line = base.mark_line(strokeWidth=1, opacity=0.55).encode(y=y, color=colour)
    dots = base.mark_point(filled=True, opacity=1, size=34 if count <= 100 else 10, tooltip=TOOLTIP)
    return alt.LayerChart(layer=[line, limit, dots.encode(y=y, color=colour, shape=shape)], width=width - 30, height=height)
