"""What the explorer's forms are made of: labelled rows, and changes that settle before anyone hears of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets as ipw

from perflab.model import choose
from perflab.runner.request import listed
from perflab.views.explorer.widgets import Chips, styled


def field(label: str, *controls: ipw.Widget, help: str = "") -> ipw.HBox:
    name = styled(ipw.Label(label, tooltip=help or label), "label")
    return styled(ipw.HBox([name, *controls]), "field", f"field-{''.join(filter(str.isalnum, label.lower()))}")


def typed(value: Any) -> str:
    """A value as one would type it."""
    return "" if value is None else ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def set_control(name: str, control: ipw.Widget, value: Any) -> None:
    """Set a control from code, to one of the values that it offers."""
    if isinstance(control, Chips):
        control.offer(control.options, [choose(name, each, control.options) for each in listed(value)])
    elif isinstance(control, ipw.Dropdown):
        control.value = choose(name, typed(value), control.options)
    else:
        control.value = typed(value) if isinstance(control, ipw.Text) else value


class Changes:
    """One control's change sets others. `settled` is called once, after them all."""

    def __init__(self, settled: Callable[[], object]) -> None:
        self._settled, self._depth = settled, 0

    @contextmanager
    def unheard(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def together(self) -> Iterator[None]:
        with self.unheard():
            yield
        if not self._depth:
            self._settled()

    def watch(self, *controls: ipw.Widget, follow: Callable[[], None] = lambda: None) -> None:
        def changed(_: Any) -> None:
            if not self._depth:
                with self.together():
                    follow()

        for control in controls:
            control.observe(changed, "value")
