"""The user's own kernels and operators, as their notebook knows them."""

from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

from perflab.model import Operator


def variables() -> dict[str, Any]:
    shell = get_ipython()
    return {name: value for name, value in dict(shell.user_ns if shell else {}).items() if not name.startswith("_")}


def own_name(thing: Any) -> str:
    return str(getattr(thing, "__name__", None) or getattr(thing, "name", type(thing).__name__))


def variable_name(thing: Any) -> str:
    names = [name for name, value in variables().items() if value is thing]
    return own_name(thing) if own_name(thing) in names or not names else names[0]


def after_each_cell(action: Callable[[], object]) -> None:
    if shell := get_ipython():
        shell.events.register("post_run_cell", lambda _: action())


def operators_in_notebook() -> list[Operator]:
    return [value for value in variables().values() if isinstance(value, Operator)]


class Latest:
    """Follows a variable, so that editing a kernel's cell and running it again takes effect at the next Run."""

    def __init__(self, thing: Any) -> None:
        self._thing = thing
        self._variable = variable_name(thing) if variables().get(variable_name(thing)) is thing else ""

    def __call__(self) -> Any:
        now = variables().get(self._variable)
        if now is not None and own_name(now) == own_name(self._thing):
            self._thing = now
        return self._thing
