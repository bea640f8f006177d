"""The look that all charts share: colours, axes with human ticks, and display without a network.

Text and background colours are left to the theme, and the few greys here are legible on light and dark alike.
"""

from collections.abc import Iterable
from math import ceil, floor, isfinite, log, log10
from typing import Any

import altair as alt
import pandas as pd

from perflab.views.display import bundle
from perflab.views.palette import looks

WIDTH, HEIGHT = 620, 320
GREY, GOOD, BAD = "#858c96", "#2b83cf", "#d55e00"
INK = alt.ExprRef("luminance(background) < 0.3 ? '#e4e6e9' : '#1f2328'")  # themes leave text marks black
FONT = "system-ui, 'Segoe UI', Helvetica, 'Liberation Sans', Arial, sans-serif"


def by_kernel(kernels: Iterable[str], legend: bool = True) -> tuple[alt.Color, alt.Shape]:
    known = looks(kernels)
    key = alt.Legend(title=None, columns=7, symbolLimit=35, symbolOpacity=1) if legend else None
    colours, shapes = ([look[part] for look in known.values()] for part in (0, 1))
    return (
        alt.Color("kernel:N", scale=alt.Scale(domain=list(known), range=colours), legend=key),
        alt.Shape("kernel:N", scale=alt.Scale(domain=list(known), range=shapes), legend=key),
    )


# Vega expressions for tick labels.
_SI = "replace(format(datum.value, '.3~s'), /([a-zA-Z\u00b5]?)$/, ' $1')"
PLAIN = "format(datum.value, ',.6~r')"
COUNT = f"datum.value < 1e4 ? format(datum.value, '.6~r') : {_SI}"
SECONDS = f"datum.value ? {_SI} + 's' : '0'"
TIMES = f"{PLAIN} + '\u00d7'"
_POWER = "floor(log(datum.value * 1.001) / log(1024))"
BINARY = f"format(datum.value / pow(1024, {_POWER}), '.4~r') + ' ' + ['B', 'KiB', 'MiB', 'GiB', 'TiB'][{_POWER}]"


def extent(*columns: Iterable[float]) -> tuple[float, float]:
    """The least and greatest of the values that a log scale can show."""
    values = [value for column in columns for value in column if isfinite(value) and value > 0]
    return (min(values), max(values)) if values else (1.0, 10.0)


def log_axis(title: str | None, span: tuple[float, float], labels: str, ticks: int = 12) -> dict[str, Any]:
    """Channel options for a log scale that ends on round numbers: 1, 2, 5, 10, or only decades if those crowd."""
    low, high = span[0] / 1.05, span[1] * 1.05
    fine = (1, 1.1, 1.25, 1.5, 2, 3, 4, 5, 6.5, 8, 9) if high / low < 4 else (1, 2, 5)
    decades = range(floor(log10(low)), ceil(log10(high)) + 1)
    steps = [float(f"{step}e{decade}") for decade in decades for step in fine]
    low, high = max(step for step in steps if step <= low), min(step for step in steps if step >= high)
    values = [step for step in steps if low <= step <= high]
    if len(values) > ticks and high / low >= 100:
        values = [step for step in values if f"{step:e}".startswith("1.0")]
    return _log_channel(title, (low, high), values, labels)


def size_axis(title: str, span: tuple[float, float], in_bytes: bool, ticks: int) -> dict[str, Any]:
    """A log scale that fits the sizes closely, with ticks at powers of two for bytes and of ten otherwise."""
    low, high = span[0] / 1.25, span[1] * 1.25
    if not in_bytes:
        options = log_axis(title, span, COUNT, ticks)
        options["scale"].domain = [low, high]
        return options
    powers = range(ceil(log(low, 2)), floor(log(high, 2)) + 1)
    stride = next((stride for stride in (1, 2, 4, 5) if len(powers) <= (ticks + 1) * stride), 10)
    return _log_channel(title, (low, high), [2**power for power in powers if power % stride == 0], BINARY, flush=16)


def _log_channel(
    title: str | None, domain: tuple[float, float], values: list[Any], labels: str, flush: int | bool = False
) -> dict[str, Any]:
    axis = alt.Axis(title=title, labelExpr=labels, labelOverlap=True, labelSeparation=4, labelFlush=flush)
    if values:
        axis.values = values
    return {"scale": alt.Scale(type="log", domain=list(domain), nice=False), "axis": axis}


def caption(text: str) -> alt.Title:
    return alt.Title(text, orient="bottom", anchor="middle", color=GREY, fontSize=11, fontWeight=400)


def zoom() -> alt.Parameter:
    """Shift and the wheel zoom, so that the wheel alone still scrolls the notebook."""
    return alt.selection_interval(name="zoom", bind="scales", zoom="wheel![event.shiftKey]")


class _Offline:
    """Altair's own renderers load scripts from the internet; these charts carry what they need."""

    def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> Any:
        return bundle(self)


class Layers(_Offline, alt.LayerChart):
    pass


class Panels(_Offline, alt.FacetChart):
    pass


class Stack(_Offline, alt.VConcatChart):
    pass


Figure = Layers | Panels | Stack

_CONFIG = {
    "font": FONT,
    "view": {"stroke": None},
    "axis": {
        **{"gridColor": GREY, "gridOpacity": 0.18, "domainColor": GREY, "tickColor": GREY},
        **{"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": 500, "titlePadding": 8, "labelLimit": 260},
    },
    "legend": {"orient": "top", "labelFontSize": 12, "symbolSize": 80, "columnPadding": 14, "offset": 4, "padding": 4},
    "header": {"labelFontSize": 12, "labelFontWeight": 600, "labelPadding": 4},
    "title": {"anchor": "start", "fontSize": 13, "fontWeight": 600, "subtitleColor": GREY, "offset": 8},
}


def source(name: str = "rows") -> alt.NamedData:
    return alt.NamedData(name=name)


def finish(chart: Figure, **tables: pd.DataFrame) -> Figure:
    """Attach the style and the named tables. Altair limits the rows of a DataFrame, but not of these."""
    chart.config = _CONFIG
    chart.datasets = {name: _records(table) for name, table in tables.items()}
    return chart


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows without their gaps, and with no more digits than a chart can use."""
    return [
        {
            name: float(f"{value:.5g}") if isinstance(value, float) else value
            for name, value in zip(table.columns, values, strict=True)
            if (isfinite(value) if isinstance(value, float) else value is not None)
        }
        for values in zip(*(table[name].tolist() for name in table.columns), strict=True)
    ]


def notice(text: str, width: int = WIDTH) -> Figure:
    """What stands in for a chart that has nothing to show."""
    words = alt.Chart().mark_text(color=GREY, fontSize=13, limit=width).encode(text="text:N")
    return finish(Layers(layer=[words], data=source(), width=width, height=60), rows=pd.DataFrame({"text": [text]}))
