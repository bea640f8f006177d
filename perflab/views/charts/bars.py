"""A few cases, as a group of bars each."""

from math import nan

import altair as alt
import pandas as pd

from perflab.results import Results
from perflab.results.plausibility import WORK_MISSING
from perflab.views.charts import style
from perflab.views.charts.metrics import TOOLTIP, Metric, axis_title, caveats, measure, tips
from perflab.views.charts.panels import short_names

MAX_BARS = 64
LONGEST = 6  # times the best of the slowest group
STEP = 20  # pixels from one bar to the next


def bar_table(results: Results, metric: Metric, baseline: str | None, names: pd.Series) -> pd.DataFrame:
    """One line for each row. A kernel that failed keeps its line, which says so."""
    table = measure(results, metric, baseline)
    table = table[(table.value > 0) | (table.status != "skipped")]
    bars = tips(table, metric).join(table[["value", "low", "high", "ceiling"]]).assign(group=names)
    figures = bars.result.where(table.value > 0, table.status.where(~(table.seconds > 0), "no claim"))
    bars["text"] = figures + [f" ({caveat})" if caveat else "" for caveat in caveats(table)]
    bars["end"] = table[["value", "high"]].max(axis=1).clip(upper=table.value * 1.3).fillna(0)
    bars["high"] = table.high.clip(upper=bars.end)
    return bars


def bar_chart(bars: pd.DataFrame, title: str, metric: Metric, width: int) -> alt.LayerChart:
    """Groups are spaced by their own bars, so that a kernel which a case lacks leaves no hole."""
    group = pd.Series(pd.factorize(bars.group)[0], index=bars.index)
    bars["slot"] = group.rank(method="first") + group * 1.3 + 0.8
    bars["heading"] = bars.group.where(~bars.group.duplicated(), None)
    slots = float(bars.slot.max()) + 0.7
    if metric.power > 0:  # one very slow kernel would squash the others, so its bar is cut short
        is_real = ~bars.text.str.contains(WORK_MISSING, regex=False)
        longest = LONGEST * bars.value.where(is_real).groupby(group).min().max()
        cut = bars.value > longest
        bars.loc[cut, ["value", "end", "low", "high"]] = longest, longest, nan, nan
        bars.loc[cut, "text"] = "\u00bb " + bars.text[cut]
    reach = float(max(bars.end.max() * 1.18, bars.ceiling.fillna(0).max() * 1.03)) or 1.0
    if bars.ceiling.notna().any():
        title += f". The {'grey track ends at' if metric.power < 0 else 'white notch is'} the machine's limit"
    axis = alt.Axis(title=title, labelExpr=metric.labels, tickCount=6)
    x = alt.X("value:Q", axis=axis, scale=alt.Scale(domain=[0, reach], nice=False))
    base = alt.Chart().encode(y=alt.Y("slot:Q", axis=None, scale=alt.Scale(domain=[slots, 0.3], nice=False)))
    colour, _ = style.by_kernel(bars.kernel, legend=False)
    at_edge = base.encode(x=alt.value(0))
    bar = base.mark_bar(orient="horizontal", size=STEP - 5, tooltip=TOOLTIP).encode(x=x, x2=alt.datum(0), color=colour)
    if metric.power < 0:  # a rate fills a track that ends at its limit
        track = base.mark_bar(orient="horizontal", size=STEP - 5, color=style.GREY, opacity=0.18)
        limited = [track.encode(x="ceiling:Q", x2=alt.datum(0)), bar]
    else:
        limited = [
            bar,
            base.mark_tick(color="white", orient="vertical", size=STEP - 5, thickness=2).encode(x="ceiling:Q"),
        ]
    layers = [
        *limited,
        base.mark_rule(color=style.INK, opacity=0.55, strokeWidth=1.5).encode(x="low:Q", x2="high:Q"),
        base.mark_text(align="left", dx=5, color=style.INK).encode(x="end:Q", text="text:N"),
        at_edge.mark_text(align="right", dx=-6, limit=200, color=style.INK).encode(text="kernel:N"),
        at_edge.transform_filter("datum.heading")
        .mark_text(align="left", dy=-STEP + 2, fontWeight=600, limit=width, color=style.INK)
        .encode(text="heading:N"),
    ]
    return alt.LayerChart(layer=layers, width=width - 30, height=round(slots * STEP))


def few_cases(results: Results, metric: Metric, baseline: str | None, width: int) -> style.Figure:
    bars = bar_table(results, metric, baseline, short_names(results))
    title = axis_title(metric, measure(results, metric, baseline))
    shown = bars.loc[results.table.seconds[bars.index].fillna(float("inf")).nlargest(MAX_BARS).index].sort_index()
    drawn = bar_chart(shown, title, metric, width)
    chart = style.Layers(layer=drawn.layer, width=drawn.width, height=drawn.height, data=style.source())
    if len(shown) < len(bars):
        chart.title = style.caption(f"The {len(shown)} slowest of {len(bars):,} rows")
    return style.finish(chart, rows=shown)
