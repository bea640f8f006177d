"""A metric against size, under the machine's ceiling: lines for a sweep, dots for unrelated cases."""

from math import ceil
from typing import Any

import altair as alt
import pandas as pd

from perflab.results import Results
from perflab.results.plausibility import WORK_MISSING
from perflab.results.words import counted
from perflab.views.charts import hardware, style
from perflab.views.charts.metrics import SPEEDUP, TOOLTIP, Metric, axis_title, measure, tips
from perflab.views.charts.panels import MAX_PANELS, SIZE, Arrangement

LIMIT, PINNED = "machine's limit", "pinned run"
DASHES = {LIMIT: [6, 4], PINNED: [2, 2]}
CROWDED = 1200  # rows, past which points are drawn small and bands would hide them


def against_size(
    results: Results, plan: Arrangement, metric: Metric, baseline: str | None, pinned: Results | None, width: int
) -> style.Figure:
    table = measure(results, metric, baseline).assign(panel=plan.panels, x=results.table[plan.x].astype(float))
    unplaced, table = int((~(table.x > 0) & (table.value > 0)).sum()), table[table.x > 0]
    if table.panel.nunique() > MAX_PANELS:
        table = table.assign(panel="")
    panels = list(table.panel.unique())
    columns = len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    panel_width = (width - 20 * (columns - 1)) // columns
    height = style.HEIGHT if len(panels) <= 3 else 170 if len(panels) <= 6 else 130

    timed = table[table.value > 0]
    points = tips(timed, metric).join(timed[["panel", "x", "value", "low", "high"]]).assign(hollow=timed.noisy)
    x_span = style.extent(table.x)
    guides = [ceiling(timed, metric, plan.lines), earlier(pinned, table, plan, metric, baseline)]
    y_span = style.extent(timed.value * 1.1, timed.value, *(guide.value for guide in guides))
    if plan.x == SIZE:
        caches = hardware.caches(results).query(f"{x_span[0] / 1.2} <= x <= {x_span[1] * 1.2}")
        guides += [caches.assign(role="cache", panel=panel) for panel in panels]
    every_panel = pd.DataFrame({"role": "panel", "panel": panels})  # so that one shows before its first point
    rows = pd.concat([every_panel, points.assign(role="point"), *guides], ignore_index=True)
    rows["order"] = rows.panel.map(panels.index)

    x_title = "Working set" if plan.x == SIZE else plan.x
    x = alt.X("x:Q", **style.size_axis(x_title, x_span, plan.x == SIZE, ticks=ceil(panel_width / 70)))
    y = alt.Y("value:Q", **style.log_axis(axis_title(metric, table), y_span, metric.labels, ticks=height // 22))
    dash = dashes(rows)
    layers = guide_layers(x, y, dash, metric) + kernel_layers(x, y, dash, rows, plan.lines)
    chart: style.Figure = style.Layers(layer=layers, data=style.source(), width=width, height=height)
    if len(panels) > 1:
        spec = alt.LayerChart(layer=layers, width=panel_width, height=height)
        facet = alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("order", op="min"))
        chart = style.Panels(spec=spec, facet=facet, columns=columns, data=style.source())
    captions = [f"Not shown, for lack of {x_title}: {counted(unplaced, 'row')}"] * bool(unplaced)
    if len(idle := table.kernel[table.bound == WORK_MISSING].unique()):
        captions.append(f"Too quick to be doing the work: {', '.join(idle)}")
    if captions:
        chart.title = style.caption(". ".join(captions))
    return style.finish(chart, rows=rows)


def ceiling(timed: pd.DataFrame, metric: Metric, lines: bool) -> pd.DataFrame:
    """Unrelated cases share no ceiling that a line could draw."""
    known = timed[(timed.ceiling > 0) & lines].drop_duplicates(["panel", "x"]).sort_values("x")
    return known[["panel", "x"]].assign(role="ceiling", value=known.ceiling, guide=LIMIT)


def earlier(
    pinned: Results | None, table: pd.DataFrame, plan: Arrangement, metric: Metric, baseline: str | None
) -> pd.DataFrame:
    """A pinned run's lines: in the panels of the same cases or, if there are none, of the nearest."""
    if pinned is None or plan.x not in pinned.table or (baseline and baseline not in set(pinned.table.kernel)):
        return pd.DataFrame({"value": []})
    old = measure(pinned, metric, baseline).assign(x=pinned.table[plan.x].astype(float))
    old = old[(old.value > 0) & old.x.between(*style.extent(table.x)) & old.operator.isin(table.operator)]
    kind = ["operator", "dtype", "layout", "params", "threads", "cache"]
    lines = tips(old, metric).join(old[[*kind, "x", "value"]]).assign(role="pinned", note=PINNED, guide=PINNED)
    lines["series"] = lines.groupby(kind).ngroup()
    for key in kind, kind[:3], kind[:1]:
        if len(placed := lines.merge(table[[*key, "panel"]].drop_duplicates(), on=key)):
            break
    return placed.drop(columns=kind)


def only(role: str, **mark: Any) -> alt.Chart:
    """A description for each of thousands of marks is slow to make and to hear; the table has the figures."""
    return alt.Chart(mark=alt.MarkDef(**mark, aria=False), transform=[{"filter": f"datum.role == '{role}'"}])


def dashes(rows: pd.DataFrame) -> alt.StrokeDash:
    names = list(rows.guide.dropna().unique())
    legend = (
        alt.Legend(title=None, symbolType="stroke", symbolSize=400, clipHeight=12, symbolStrokeColor=style.GREY)
        if names
        else None
    )
    return alt.StrokeDash(
        "guide:N", scale=alt.Scale(domain=names, range=[DASHES[name] for name in names]), legend=legend
    )


def guide_layers(x: alt.X, y: alt.Y, dash: alt.StrokeDash, metric: Metric) -> list[alt.Chart]:
    grey = {"color": style.GREY, "clip": True}
    layers = [
        only("cache", type="rule", opacity=0.55, **grey).encode(x=x),
        only("cache", type="text", align="right", dx=-4, dy=9, **grey).encode(x=x, y=alt.value(0), text="text:N"),
        only("ceiling", type="line", strokeWidth=1.5, **grey).encode(x=x, y=y, strokeDash=dash),
    ]
    if metric is SPEEDUP:
        layers.append(only("panel", type="rule", color=style.GREY).encode(y=alt.datum(1)))
    return layers


def kernel_layers(x: alt.X, y: alt.Y, dash: alt.StrokeDash, rows: pd.DataFrame, lines: bool) -> list[alt.Chart]:
    colour, shape = style.by_kernel(rows.kernel.dropna())
    crowded = len(rows) > CROWDED
    layers = []
    if (rows.role == "pinned").any():
        ghost = only("pinned", type="line" if lines else "tick", strokeWidth=1.5, clip=True, tooltip=TOOLTIP)
        layers.append(ghost.encode(x=x, y=y, color=colour, strokeDash=dash, detail="series:N"))
    if lines and not crowded:
        band = only("point", type="area", opacity=0.16, clip=True)
        layers.append(band.encode(x=x, y="low:Q", y2="high:Q", color=colour))
    if lines:
        layers.append(only("point", type="line", strokeWidth=2, clip=True).encode(x=x, y=y, color=colour))
    dots = only("point", type="point", filled=True, size=14 if crowded else 55, clip=True, tooltip=TOOLTIP)
    faint_if_noisy = alt.Opacity(value=0.6 if crowded else 1, condition={"test": "datum.hollow", "value": 0.35})
    return [*layers, dots.encode(x=x, y=y, color=colour, shape=shape, opacity=faint_if_noisy).add_params(style.zoom())]
