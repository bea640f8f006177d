"""The controls that pose a sweep. Every menu follows from the operator, so only valid combinations can be chosen."""

import ipywidgets as ipw

from perflab.model import Case, Operator, Parameter
from perflab.views.explorer.catalogue import Catalogue, presets
from perflab.views.explorer.choices import MAX_POINTS, Choices, shapes_along, sizes_between
from perflab.views.explorer.fields import Changes, field, typed
from perflab.views.explorer.notebook import after_each_cell, operators_in_notebook
from perflab.views.explorer.widgets import Chips, show, styled

DEFAULT_POINTS = 10


def brief(number: int) -> str:
    return f"1e{len(str(number)) - 1}" if number >= 10_000 and str(number).rstrip("0") == "1" else str(number)


class SweepForm(ipw.VBox):
    def __init__(self, catalogue: Catalogue, home: str | None, changes: Changes) -> None:
        super().__init__()
        self.catalogue, self._changes = catalogue, changes
        self._presets: dict[str, Case] = {}
        self.operator = ipw.Dropdown(options=list(catalogue.operators), value=home or next(iter(catalogue.operators)))
        self.dtype, self.layouts, self.sweep = Chips(), Chips(), Chips(least=0)
        self.shape, self.first, self.last = (ipw.Text(continuous_update=False) for _ in range(3))
        self.preset = ipw.Dropdown()
        self.points = ipw.BoundedIntText(DEFAULT_POINTS, min=2, max=MAX_POINTS, tooltip="How many sizes")
        self.parameters: dict[str, ipw.ValueWidget] = {}

        self._axes = styled(ipw.Label(), "hint")
        self._parameter_fields = ipw.VBox()
        self._folded = ipw.Accordion([self._parameter_fields], titles=["Parameters"])
        self._layout_field = field("Layouts", self.layouts)
        self._preset_field = field("Preset", self.preset, help="A shape from the built-in workloads")
        self._range_field = field("Range", self.first, ipw.Label("to"), self.last, ipw.Label("in"), self.points)
        self.children = [
            field("Operator", self.operator),
            field("Dtypes", self.dtype, help="Choose several to set them side by side"),
            self._layout_field,
            field("Shape", self.shape, self._axes),
            self._preset_field,
            field("Sweep", self.sweep, help="The axes that grow; with none, just the shape above is run"),
            self._range_field,
            self._folded,
        ]
        self._follow_operator()
        changes.watch(self.operator, follow=self._follow_operator)
        changes.watch(self.preset, follow=self._follow_preset)
        changes.watch(self.shape, follow=self._follow_shape)
        changes.watch(self.dtype, self.layouts, self.sweep, self.first, self.last, self.points)
        after_each_cell(self.find_operators)

    @property
    def current(self) -> Operator:
        return self.catalogue.operators[self.operator.value]

    @property
    def by_name(self) -> dict[str, ipw.Widget]:
        texts = {"shape": self.shape, "first": self.first, "last": self.last, "points": self.points}
        return {**texts, "dtype": self.dtype, "layout": self.layouts, "sweep": self.sweep, **self.parameters}

    def find_operators(self) -> None:
        """Offer the operators that the notebook has defined since the explorer opened."""
        known = self.catalogue.operators
        if new := [operator for operator in operators_in_notebook() if operator.name not in known]:
            with self._changes.together():
                chosen = self.operator.value
                self.operator.options = [*known, *dict.fromkeys(map(self.catalogue.add, new))]
                self.operator.value = chosen

    def _follow_operator(self) -> None:
        operator = self.current
        self.dtype.offer(operator.dtypes)
        self.layouts.offer(operator.layouts)
        self._axes.value = " \u00d7 ".join(operator.axes)
        self.shape.value = "x".join(map(str, operator.shape))
        axis, first, last = operator.size_axis or (
            operator.axes[-1],
            max(1, operator.shape[-1] // 16),
            operator.shape[-1] * 16,
        )
        self.sweep.offer(operator.axes, [axis])
        self.first.value, self.last.value = brief(first), brief(last)
        self._presets = presets(operator)
        self.preset.options = ["", *self._presets]
        self.preset.value = ""
        self.parameters = {parameter.name: self._parameter_control(parameter) for parameter in operator.parameters}
        self._parameter_fields.children = [
            field(parameter.name, self.parameters[parameter.name], help=parameter.help)
            for parameter in operator.parameters
        ]

    def _parameter_control(self, parameter: Parameter) -> ipw.ValueWidget:
        if parameter.choices:
            control = ipw.Dropdown(options=[*dict.fromkeys(map(typed, (parameter.default, *parameter.choices)))])
        else:
            control = ipw.Text(continuous_update=False, tooltip=parameter.help)
        self._changes.watch(control)
        return control

    def _follow_preset(self) -> None:
        if case := self._presets.get(self.preset.value):
            self.shape.value, self.sweep.value = "x".join(map(str, case.shape)), []
            for parameter in case.operator.parameters:
                if not parameter.dtypes and not parameter.choices:
                    self.parameters[parameter.name].value = typed(case.params.get(parameter.name))

    def _follow_shape(self) -> None:
        self.preset.value = ""
        if self.sweep.value == self.sweep.options:  # or what was typed would have no effect
            self.sweep.value = []

    def _applicable(self) -> dict[str, Parameter]:
        return {name: each for dtype in self.dtype.value for name, each in self.current.parameters_for(dtype).items()}

    def arrange(self) -> None:
        """Show the controls that apply."""
        applicable = self._applicable()
        show(self._layout_field, any(self.layouts.options))
        show(self._preset_field, self._presets)
        show(self._range_field, self.sweep.value)
        show(self._folded, applicable)
        for (name, control), row in zip(self.parameters.items(), self._parameter_fields.children, strict=True):
            show(row, name in applicable)
            if name in applicable and isinstance(control, ipw.Text):
                usual = {
                    typed(applicable[name].required.get(dtype, applicable[name].default)) for dtype in self.dtype.value
                }
                control.placeholder = "; ".join(sorted(usual - {""})) or "none"
        changed = [f"{name}={value}" for name, value in self._settings().items()]
        self._folded.titles = [f"Parameters: {', '.join(changed or applicable)}"]

    def _settings(self) -> dict[str, str]:
        texts = {
            name: (self.parameters[name].value.strip(), each)
            for name, each in self._applicable().items()
            if name in self.parameters
        }
        return {name: text for name, (text, parameter) in texts.items() if text not in ("", typed(parameter.default))}

    def read(self) -> Choices:
        sizes = sizes_between(self.first.value, self.last.value, self.points.value) if self.sweep.value else []
        shapes = shapes_along(self.current, self.shape.value, self.sweep.value, sizes)
        layouts = {"layout": self.layouts.value} if any(self.layouts.options) else {}
        shape = [each[0] if len(each) == 1 else each for each in shapes]
        return Choices(self.current, {"dtype": self.dtype.value, **layouts, "shape": shape, **self._settings()})
