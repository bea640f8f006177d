"""Many unrelated cases against the fastest peer: the worst of each cell at a glance, then the worst cases by name."""

import altair as alt
import numpy as np
import pandas as pd

from perflab.model import DTYPES
from perflab.results import Results
from perflab.views.charts import style
from perflab.views.charts.metrics import SPEEDUP, TOOLTIP, axis_title, measure, tips

WORST_LISTED = 10


def contenders(results: Results, baseline: str | None) -> pd.DataFrame:
    """For each case, the ratio of the fastest kernel that is neither a peer nor the baseline."""
    table = measure(results, SPEEDUP, baseline)
    peers = set(table.kernel[table.peer])
    rival = table.against.isin(peers) if baseline is None else table.kernel != baseline
    ours = table[~table.peer & rival & (table.value > 0)]
    return ours.sort_values("value").drop_duplicates("point", keep="last")


def survey(ours: pd.DataFrame, width: int) -> style.Figure:
    ours = ours.assign(kind=(ours.operator + " " + ours.layout).str.strip())
    groups = ours.groupby(["kind", "dtype"]).value
    worst = ours.loc[groups.idxmin()]
    cells = tips(worst, SPEEDUP).join(worst[["kind", "dtype", "value"]])
    means = groups.agg(lambda ratios: np.exp(np.log(ratios).mean()))
    cells["mean"] = [f"mean {SPEEDUP.text(mean)} of {count}" for mean, count in zip(means, groups.size(), strict=True)]
    cells["note"] = ["against " + against for against in worst.against]

    gaps = alt.Scale(paddingInner=0.04)
    grid = alt.Chart().encode(
        x=alt.X(
            "dtype:N",
            sort=list(DTYPES),
            scale=gaps,
            axis=alt.Axis(title=None, orient="top", labelAngle=0, ticks=False, domain=False),
        ),
        y=alt.Y("kind:N", scale=gaps, axis=alt.Axis(title=None, ticks=False, domain=False, labelPadding=6)),
    )
    # Orange to blue, which colour-blind readers tell apart; light enough for dark text in either theme.
    heat = alt.Scale(
        type="log", domain=[0.5, 1, 3], range=["#f0883e", "#f1f1ee", "#7db8ea"], clamp=True, interpolate="rgb"
    )
    words = [
        grid.mark_text(color="#1b1f24", fontWeight=700, fontSize=12, dy=-6).encode(text="result:N"),
        grid.mark_text(color="#3d444d", fontSize=10, dy=8).encode(text="mean:N"),
    ]
    shade = alt.Color("value:Q", scale=heat, legend=None)
    tiles = grid.mark_rect(cornerRadius=3, tooltip=TOOLTIP).encode(color=shade)
    title = axis_title(SPEEDUP, ours)
    overview = alt.LayerChart(
        layer=[tiles, *words],
        data=style.source("cells"),
        title=alt.Title(f"{title}: the worst case of each cell", subtitle="Below 1x is a loss. Means are geometric."),
        width=min(width - 80, 190 * ours["dtype"].nunique()),
        height=alt.Step(34),
    )

    lowest = ours.head(WORST_LISTED)
    bars = tips(lowest, SPEEDUP).join(lowest[["value"]]).assign(rank=range(len(lowest)))
    bars["text"] = bars.result + " of " + lowest.against + ":  " + lowest.kernel + ", " + lowest.case
    base = alt.Chart().encode(y=alt.Y("rank:O", axis=None))
    reach = alt.X("value:Q", title=None, axis=alt.Axis(labelExpr=style.TIMES, tickCount=2))
    bar = base.mark_bar(tooltip=TOOLTIP, stroke=style.GREY, strokeWidth=0.5).encode(x=reach, color=shade)
    name = base.mark_text(align="left", dx=8, limit=width - 200, color=style.INK).encode(
        x=alt.value(120), text="text:N"
    )
    listed = alt.LayerChart(layer=[bar, name], width=120, height=alt.Step(19))
    stack = style.Stack(
        vconcat=[overview, listed.properties(title="The worst cases", data=style.source("worst"))],
        spacing=24,
        resolve={"scale": {"color": "independent"}},
    )
    return style.finish(stack, cells=cells, worst=bars)
