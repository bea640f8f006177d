"""Two runs compared: the ratio of each case's times, with its interval."""

import altair as alt
import numpy as np
import pandas as pd

from perflab.results import words
from perflab.results.comparison import Comparison
from perflab.views.charts import style
from perflab.views.charts.metrics import TOOLTIP

MAX_NAMED = 24
VERDICTS = {"slower": (style.BAD, "triangle-right"), "faster": (style.GOOD, "triangle-left")}
VERDICTS |= {"tie": (style.GREY, "circle"), "unclear": (style.GREY, "diamond")}


def comparison(comparison: Comparison, width: int = style.WIDTH) -> style.Figure:
    """Every case in rank order where there are many, and by name those that surely changed most."""
    table = comparison.table.sort_values("ratio", ascending=False)
    if table.empty:
        return style.notice("No case was timed in both runs.", width)
    shared = set.intersection(*(set(case.split()) for case in table.case))
    places = [" ".join(word for word in case.split() if word not in shared) for case in table.case]
    span = style.extent(
        table.ratio, table.ratio_low.clip(table.ratio / 2), table.ratio_high.clip(upper=table.ratio * 2), [0.9, 1.1]
    )
    rows = table[["kernel", "case", "ratio", "verdict"]].assign(
        label=[f"{kernel}  {place}".strip() for kernel, place in zip(table.kernel, places, strict=True)],
        low=table.ratio_low.clip(*span),
        high=table.ratio_high.clip(*span),
        result=table.ratio.map("{:.3f}x the time".format),
        interval=between(table.ratio_low.map(words.times), table.ratio_high.map(words.times)),
        time=between(table.seconds_before.map(words.duration), table.seconds_after.map(words.duration)),
        note=table.verdict + table.mean_ratio.map(", {:.2f}x by the mean".format).where(table.mean_ratio.notna(), ""),
        rank=range(1, len(table) + 1),
    )
    sure_change = np.fmax(np.log(rows.low.fillna(rows.ratio)), -np.log(rows.high.fillna(rows.ratio)))
    sure_change += rows.verdict.isin(["slower", "faster"])  # a change in only some calls leaves the ratio near 1
    named = rows.loc[sure_change.nlargest(MAX_NAMED).index].sort_values("rank")

    x = alt.X("ratio:Q", **style.log_axis("Time after / time before (left is faster)", span, style.TIMES))
    axis = alt.Axis(title=None, labels=False, ticks=False, domain=False, grid=True)
    y = alt.Y("rank:O", axis=axis)
    names = alt.Chart().mark_text(align="right", dx=-8, limit=230, color=style.INK)
    layers = [*ratios(x, y, size=70), names.encode(x=alt.value(0), y=y, text="label:N")]
    charts = [alt.LayerChart(layer=layers, data=style.source("named"), width=width - 170, height=alt.Step(17))]
    tables = {"named": named}
    if len(rows) > MAX_NAMED:
        y = alt.Y("rank:Q", scale=alt.Scale(reverse=True, nice=False, zero=False), title="Cases, by ratio")
        every = alt.LayerChart(layer=ratios(x, y, size=14), data=style.source(), width=width - 170, height=150)
        charts = [every.properties(title=f"All {len(rows):,}"), charts[0].properties(title="The largest changes")]
        tables["rows"] = rows.drop(columns="label")
    return style.finish(style.Stack(vconcat=charts), **tables)


def between(first: pd.Series, second: pd.Series) -> pd.Series:
    return (first + " to " + second).where(first != "", None)


def ratios(x: alt.X, y: alt.Y, size: int) -> list[alt.Chart]:
    key = alt.Legend(title=None, symbolOpacity=1)
    colours, shapes = zip(*VERDICTS.values(), strict=True)
    colour = alt.Color("verdict:N", scale=alt.Scale(domain=list(VERDICTS), range=list(colours)), legend=key)
    shape = alt.Shape("verdict:N", scale=alt.Scale(domain=list(VERDICTS), range=list(shapes)), legend=key)
    dots = alt.Chart().mark_point(filled=True, opacity=1, size=size, tooltip=TOOLTIP)
    return [
        alt.Chart().transform_sample(1).mark_rule(color=style.GREY, strokeWidth=1.5).encode(x=alt.datum(1)),
        alt.Chart().mark_rule(strokeWidth=2, opacity=0.5).encode(x="low:Q", x2="high:Q", y=y, color=colour),
        dots.encode(x=x, y=y, color=colour, shape=shape),
    ]
