"""The widget app: choose, run, and watch the chart fill in."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from perflab.cases import builtin_workloads
from perflab.model import Operator, choose
from perflab.operators import OPERATORS
from perflab.runner.warming import warm_up
from perflab.views.explorer.catalogue import Catalogue

if TYPE_CHECKING:
    from perflab.views.explorer.app import Explorer


def explore(
    operator: str | Operator | None = None, kernels: Any = (), operators: Iterable[Operator] = (), **choices: Any
) -> "Explorer":
    """The widget app. `kernels` and `operators` add your own to its menus; `choices` are as in `Explorer.choose`.

    The first argument may also name a built-in workload.
    """
    if callable(operator):
        raise TypeError('the operator comes first and then your kernels, as in explore("relu", kernels=[my_relu])')
    if isinstance(operator, str) and operator not in OPERATORS and operator in builtin_workloads():
        operator, choices = None, {"workload": operator, **choices}
    given = list(operators) if isinstance(operators, Iterable) else [operators]
    catalogue = Catalogue(kernels or (), given)
    home = catalogue.home(operator, given)
    for name in catalogue.named:
        choose("kernel", name, catalogue.kernels(catalogue.operators.values()))
    warm_up()
    from perflab.views.explorer.app import Explorer  # the worker starts while Altair and pandas load

    return Explorer(catalogue, home).choose(**choices)
