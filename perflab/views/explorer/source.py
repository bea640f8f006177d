"""The tab that shows a kernel's source beside its hot loop."""

from concurrent.futures import Future, ThreadPoolExecutor
from html import escape
from typing import Any

import ipywidgets as ipw

from perflab.model import Case
from perflab.results.table import grouped
from perflab.runner.selection import choose_kernels
from perflab.views import display, listing
from perflab.views.explorer.catalogue import TUNED, Catalogue
from perflab.views.explorer.widgets import Chips, show, styled
from perflab.views.palette import looks


def highlighted(python: str) -> str:
    return f'{listing.STYLE}<div class="perflab-code">{listing.code(python, "python")}</div>'


def describe(kernel: Any, case: Case) -> str:
    """A kernel that is not Numba's has no assembly to show, but it has a source."""
    try:
        return listing.assembly(kernel, case.operator, case.dtype, case.layout, case.shape, **case.params)._repr_html_()
    except ValueError as error:
        source = "\n\n".join(listing.sources(choose_kernels(case.operator, [kernel])[0].sources))
        return display.notes_html([str(error)]) + highlighted(source) * bool(source)


class SourceTab(ipw.VBox):
    """Looks a kernel up only while it is on show, and in a thread, since that compiles it."""

    def __init__(self, catalogue: Catalogue) -> None:
        super().__init__()
        self._catalogue = catalogue
        self._cases: dict[str, Case] = {}
        self._visible, self._shown = False, object()
        self._pool = ThreadPoolExecutor(1)
        self.pending: Future[None] | None = None
        self.kernel, self.variant = Chips(several=False), ipw.Dropdown()
        self.text = styled(ipw.HTML(), "listing")
        self.children = [styled(ipw.HBox([self.kernel, self.variant]), "options"), self.text]
        for control in self.kernel, self.variant:
            control.observe(lambda _: self._look_up(), "value")

    def offer(self, cases: list[Case], kernels: list[str]) -> None:
        """For each operator, dtype and layout, a case from the middle of the sweep."""
        groups = grouped(cases, lambda case: f"{case.operator.name} {case.dtype} {case.layout}".strip())
        self._cases = {name: group[len(group) // 2] for name, group in groups.items()}
        visible, self._visible = self._visible, False
        if self.variant.options != tuple(self._cases):
            self.variant.options = list(self._cases)
            self.variant.index = 0
        show(self.variant, len(self._cases) > 1)
        self.kernel.colours = {name: colour for name, (colour, _) in looks(kernels).items()}
        if kernels != self.kernel.options:
            best = [name for name in (*self._catalogue.own_kernels, TUNED) if name in kernels]
            self.kernel.offer(kernels, best[:1])
        self.reveal(visible)

    def reveal(self, visible: bool) -> None:
        self._visible = visible
        show(self, visible)
        self._look_up()

    def _look_up(self) -> None:
        if not (self._visible and self.kernel.value and self.variant.value in self._cases):
            return
        wanted = self._catalogue.kernel(self.kernel.value[0]), self._cases[self.variant.value]
        if wanted != self._shown:
            self._shown = wanted
            self.text.value = display.page(
                f'<div class="perflab-empty">Compiling {escape(self.kernel.value[0])}\u2026</div>'
            )
            if self.pending:
                self.pending.cancel()
            self.pending = self._pool.submit(self._fill, wanted)

    def _fill(self, wanted: tuple[Any, Case]) -> None:
        try:
            html = describe(*wanted)
        except Exception as error:  # raised in a thread, it would reach nobody
            html = display.notes_html([f"{type(error).__name__}: {error}"], "perflab-bad")
        if wanted is self._shown:
            self.text.value = display.page(html)
