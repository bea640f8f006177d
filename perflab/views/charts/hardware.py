"""The machine in a chart: its cache sizes, and the roofline."""

from math import atan, degrees, isfinite, log

import altair as alt
import pandas as pd

from perflab.bench.hardware.limits import Machine
from perflab.model import QUANTISED
from perflab.results import Results
from perflab.results.words import counted
from perflab.views.charts import style
from perflab.views.charts.metrics import BYTES, OPS, TOOLTIP, measure, tips


def machine_of(results: Results) -> Machine | None:
    return Machine.from_dict(results.context["machine"]) if results.context.get("machine") else None


def caches(results: Results) -> pd.DataFrame:
    sizes = machine.caches if (machine := machine_of(results)) else {}
    return pd.DataFrame({"text": list(sizes), "x": map(float, sizes.values())})


def bandwidths(machine: Machine, threads: int) -> dict[str, float]:
    """GB/s well inside each level, reading or copying, whichever moves more."""
    sizes = {level: size // 2 for level, size in machine.caches.items()}
    sizes["memory"] = 16 * max(machine.caches.values(), default=2**26)
    rates = {
        level: max(machine.bandwidth(size, read=1, written=written, threads=threads) for written in (0, 1)) / 1e9
        for level, size in sizes.items()
    }
    return {level: rate for level, rate in rates.items() if isfinite(rate)}


def roofline(results: Results, width: int = style.WIDTH) -> style.Figure:
    """Each row's arithmetic rate against its operations for each byte, under the measured roofs."""
    table = measure(results, OPS)
    table = table[(table.value > 0) & (table.bytes > 0)]
    if table.empty:
        return style.notice("A roofline needs timed rows with counts of operations and bytes.", width)
    points = tips(table, OPS).assign(x=table.ops / table.bytes, value=table.value)
    threads = int(table.threads.max())
    slopes, peaks = {}, {}
    if machine := machine_of(results):
        timed = (results.rows[index] for index in table.index)
        kinds = sorted({row.arithmetic or ("int8" if row.dtype in QUANTISED else "f32") for row in timed})
        peaks = {kind: rate / 1e9 for kind in kinds if isfinite(rate := machine.peak(kind, threads))}
        slopes = bandwidths(machine, threads) if peaks else {}

    top = max(peaks.values(), default=0.0)
    ridges = [top / rate for rate in slopes.values()]
    x_span = style.extent(points.x / 2, points.x * 2, [ridge * factor for ridge in ridges for factor in (0.25, 4)])
    x = style.log_axis("Arithmetic intensity (operations per byte)", x_span, style.PLAIN)
    left, right = x["scale"].domain
    y_span = style.extent(points.value, [top * 1.3], [min(slopes.values(), default=0) * left])
    y = style.log_axis(OPS.title, y_span, style.PLAIN)
    bottom, roof = y["scale"].domain
    tilt = -degrees(atan(style.HEIGHT / log(roof / bottom) / (width / log(right / left))))

    lines = [
        {"text": level, "x": left, "value": rate * left, "x2": top / rate, "y2": top} for level, rate in slopes.items()
    ]
    lines += [
        {
            "text": f"{kind} peak {OPS.text(rate)}",
            "x": max(left, rate / max(slopes.values(), default=rate)),
            "value": rate,
        }
        | {"x2": right, "y2": rate}
        for kind, rate in peaks.items()
    ]
    at = {"x": alt.X("x:Q", **x), "y": alt.Y("value:Q", **y)}
    roofs = alt.Chart(style.source("roofs"))
    names = [
        roofs.transform_filter("datum.value != datum.y2")
        .mark_text(color=style.GREY, align="left", angle=tilt % 360, dx=6, dy=-5)
        .encode(**at),
        roofs.transform_filter("datum.value == datum.y2")
        .mark_text(color=style.GREY, align="right", dy=-8)
        .encode(x="x2:Q", y="y2:Q"),
    ]
    colour, shape = style.by_kernel(points.kernel)
    dots = alt.Chart(style.source()).mark_point(
        filled=True, opacity=0.85, size=55 if len(points) < 500 else 14, tooltip=TOOLTIP
    )
    layers = [
        roofs.mark_rule(color=style.GREY, strokeWidth=1.5).encode(**at, x2="x2:Q", y2="y2:Q"),
        *(name.encode(text="text:N") for name in names),
        dots.encode(**at, color=colour, shape=shape),
    ]
    chart = style.Layers(layer=layers, width=width, height=style.HEIGHT)
    if slopes:
        rates = ", ".join(f"{level} {BYTES.text(rate)}" for level, rate in slopes.items())
        doubt = "; measured beside other work" if machine and machine.busy else ""
        chart.title = style.caption(f"Roofs on {counted(threads, 'thread')}: {rates}{doubt}")
    return style.finish(chart, rows=points, roofs=pd.DataFrame(lines))
