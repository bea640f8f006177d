"""The explorer's right-hand side: the verdict, a mark for each kernel, and the tabs."""

from collections.abc import Callable
from threading import RLock
from typing import Any

import ipywidgets as ipw

from perflab.results import Results, compare
from perflab.views import charts, display
from perflab.views.charts.metrics import METRICS, SPEEDUP, metric_for
from perflab.views.charts.panels import SIZE, arrange
from perflab.views.explorer.source import SourceTab, highlighted
from perflab.views.explorer.widgets import Chips, LiveChart, show, styled

CHART, ROOFLINE, TABLE, SOURCE, CODE, PINNED = "Throughput", "Roofline", "Table", "Source", "Code", "Against pinned"
TABS = [CHART, ROOFLINE, TABLE, SOURCE, CODE]
FASTEST_PEER = "the fastest peer"
MARGINS = 85  # pixels that a chart's axis and menu take beyond its plot
WELCOME = "Press Run. Each kernel is checked against the reference, then timed, and the chart fills in here."


class Readout(ipw.VBox):
    def __init__(self, source: SourceTab, on_error: Callable[[Exception], None]) -> None:
        super().__init__()
        self.source, self._on_error = source, on_error
        self.results = Results([])
        self.pinned: Results | None = None
        self._outline = self.results  # the results, and a row without a time for each case that is still to come
        self._code = ""
        self._lock = RLock()  # the run's thread and the user's clicks both draw
        self._drawing = False
        self.head, self.text, self.chart, self.foot = styled(ipw.HTML(), "head"), ipw.HTML(), LiveChart(), ipw.HTML()
        self.tabs = styled(Chips(options=TABS, value=[CHART], several=False), "tabs")
        self.metric = styled(Chips(options=list(METRICS), several=False, least=0), "metrics")
        self._asked: list[str] = []  # the metric that the user chose, if any
        self.baseline = ipw.Dropdown(options=[FASTEST_PEER], description="over")
        self.along = ipw.Dropdown(description="against")
        self._along: str | None = None  # the x axis that the user chose, if any
        self._options = styled(ipw.HBox([self.metric, self.baseline, self.along]), "options")
        self.children = [self.head, self.tabs, self._options, self.text, self.chart, source, self.foot]
        for control in self.tabs, self.metric, self.baseline, self.along:
            control.observe(self._redraw, "value")
        self.chart.observe(self._redraw, "width")
        self.draw()

    def update(self, results: Results, outline: Results) -> None:
        with self._lock:
            self.results, self._outline = results, outline
            self.draw()
            first, rest = display.headline(results.verdict) if results.rows or results is outline else ("", "")
            self.head.value = display.page(display.verdict_html(first, results.ok), display.marks_html(results))
            self.foot.value = display.page(display.notes_html([rest] * bool(rest)))

    def set_code(self, code: str) -> None:
        self._code = code
        if self.tabs.value == [CODE]:
            self.draw()

    def pin(self, results: Results | None) -> None:
        self.pinned = results
        self.tabs.offer(TABS + [PINNED] * (results is not None))
        self.draw()

    def _redraw(self, change: Any) -> None:
        with self._lock:
            if self._drawing:
                return
            if change.owner is self.metric:
                self._asked = self.metric.value
            if change.owner is self.along:
                self._along = self.along.value
            try:
                self.draw()
            except Exception as error:  # raised in a widget's callback, it would reach nobody
                self._on_error(error)

    def draw(self) -> None:
        with self._lock:
            self._drawing = True
            try:
                (tab,) = self.tabs.value
                text, figure = self._content(tab)
                if figure is not None:
                    self.chart.spec = figure.to_dict(validate=False)
                self.text.value = display.page(text)
                show(self.chart, figure is not None)
                show(self._options, tab == CHART and figure is not None)
                show(self.foot, tab in (CHART, ROOFLINE, TABLE))
                self.source.reveal(tab == SOURCE)
            finally:
                self._drawing = False

    def _content(self, tab: str) -> tuple[str, Any]:
        width = max(240, self.chart.width - MARGINS)
        if tab in (SOURCE, CODE):
            return highlighted(self._code) * (tab == CODE), None
        if not self.results.rows:
            return f'<div class="perflab-empty">{"" if self._outline.rows else WELCOME}</div>', None
        if tab == TABLE:
            return display.results_table(self.results), None
        if tab == ROOFLINE:
            return "", charts.roofline(self.results, width)
        pinned = None if self.pinned is self.results else self.pinned
        if tab == PINNED:
            if pinned is None:
                return (
                    '<div class="perflab-empty">This run is pinned. Change something and press Run to compare.</div>',
                    None,
                )
            comparison = compare(pinned, self.results)
            verdict = display.verdict_html(comparison.verdict, not comparison.regressed)
            return verdict, charts.comparison(comparison, width)
        form = charts.form(self._outline)
        y, baseline = self._offer_metrics(form)
        x = self._offer_axes(form)
        return "", charts.chart(self._outline, y, x, baseline, pinned=pinned, width=width)

    def _offer_axes(self, form: str) -> str | None:
        table, usual = self._outline.table, arrange(self._outline, None).x
        axes = {axis: axis for row in self._outline.rows for axis in row.axes if table[axis].nunique() > 1}
        options = {"working set": SIZE, **axes} if form == "lines" and axes and (table[SIZE] > 0).all() else {}
        if self.along.options != tuple(options.items()):
            self.along.options = tuple(options.items())
        show(self.along, options)
        if not options:
            return None
        self.along.value = self._along if self._along in options.values() else usual
        return self.along.value

    def _offer_metrics(self, form: str) -> tuple[str | None, str | None]:
        table = self._outline.table
        timed = table[table.seconds > 0]
        known = [name for name, metric in METRICS.items() if metric is SPEEDUP or timed[metric.column].notna().any()]
        asked = next((name for name in self._asked if name in known), None)
        usual = next(name for name, metric in METRICS.items() if metric is metric_for(table, None))
        if form == "lines" and usual == "GB/s" and table["dtype"].nunique() > 1 and "elements/s" in known:
            asked = asked or "elements/s"  # bytes would hide what a smaller dtype gains
        self.metric.offer(known, [asked or ("speed-up" if form == "survey" else usual)])
        rivals = (*[FASTEST_PEER] * bool(timed.peer.any()), *timed.kernel.unique())
        if self.baseline.options != rivals:
            kept = self.baseline.value
            self.baseline.options = rivals
            self.baseline.value = kept if kept in rivals else next(iter(rivals), None)
        show(self.baseline, asked == "speed-up")
        return asked, self.baseline.value if asked == "speed-up" and self.baseline.value != FASTEST_PEER else None
