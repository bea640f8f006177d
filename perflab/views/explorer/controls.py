"""The explorer's left-hand side: a workload or a sweep, the kernels, and the conditions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as ipw

from perflab.bench.hardware import processor
from perflab.cases import Workload, builtin_workloads
from perflab.model import DTYPES, Operator, choose
from perflab.views.explorer.catalogue import Catalogue
from perflab.views.explorer.choices import Choices, dimensions
from perflab.views.explorer.fields import Changes, field, set_control
from perflab.views.explorer.sweep_form import SweepForm
from perflab.views.explorer.widgets import Chips, Upload, show
from perflab.views.palette import looks

SWEEP = "Sweep an operator"


def thread_counts() -> list[str]:
    cores = processor.cores()
    return [str(count) for count in sorted({cores, *(2**power for power in range(cores.bit_length()))})]


class Controls(ipw.VBox):
    def __init__(
        self,
        catalogue: Catalogue,
        home: str | None,
        on_change: Callable[[], object],
        on_error: Callable[[Exception], None],
    ) -> None:
        super().__init__()
        self.catalogue, self._home, self._changes = catalogue, home, Changes(on_change)
        self._uploads: dict[str, Path] = {}
        self._offered_for: object = None
        self._loaded: tuple[object, Workload] | None = None
        self.workload = ipw.Dropdown(options=[SWEEP, *builtin_workloads()])
        self.dtype = Chips(options=list(DTYPES), value=["f32"], several=False)
        self.dimensions = ipw.Text(placeholder="batch_size=1, \u2026", continuous_update=False)
        self.form = SweepForm(catalogue, home, self._changes)
        self.kernels = Chips()
        self.threads = Chips(options=thread_counts(), value=["1"])
        self.cache = Chips(options=["hot", "cold"], value=["hot"])

        self._dtype_field = field("Dtype", self.dtype, help="For the cases of the file that name none")
        self._dimensions_field = field("Sizes", self.dimensions, help="Of the model's symbolic dimensions")
        self.children = [
            field("Workload", self.workload, Upload(self.add_file, on_error)),
            self._dtype_field,
            self._dimensions_field,
            self.form,
            field("Kernels", self.kernels),
            field("Threads", self.threads),
            field("Cache", self.cache, help="Cold rotates through more buffers than the caches hold"),
        ]
        self._changes.watch(self.workload, self.dtype, self.dimensions, self.kernels, self.threads, self.cache)

    @property
    def _kind_of_file(self) -> str:
        return self._uploads[self.workload.value].suffix.lower() if self.workload.value in self._uploads else ""

    def _arrange(self) -> None:
        show(self.form, self.workload.value == SWEEP)
        show(self._dimensions_field, self._kind_of_file == ".onnx")
        show(self._dtype_field, self._kind_of_file not in ("", ".toml"))
        self.form.arrange()

    def _cases(self) -> Choices:
        if self.workload.value == SWEEP:
            return self.form.read()
        settings = dimensions(self.dimensions.value) if self._kind_of_file == ".onnx" else {}
        if self._kind_of_file not in ("", ".toml") and self.dtype.value != ["f32"]:
            settings["dtype"] = self.dtype.value[0]
        return Choices(self._uploads.get(self.workload.value, self.workload.value), settings)

    def _offer_kernels(self, operators: list[Operator], asked: list[str], network: bool) -> None:
        """A new operator or workload starts with its own choice of kernels."""
        usual, own = self.catalogue.kernels(operators, network), self.catalogue.own_kernels
        names = [operator.name for operator in operators]
        if self._offered_for != (key := (self.workload.value, names, list(usual))):
            self._offered_for = key
            wanted = [name for name in self.catalogue.named or asked if name in usual] or [
                name for name in usual if usual[name]
            ]
            options = list(dict.fromkeys([*usual, *own]))
            self.kernels.colours = {name: colour for name, (colour, _) in looks([*own, *usual]).items()}
            with self._changes.unheard():
                self.kernels.offer(options, wanted + own * (self._home is None or names == [self._home]))

    def read(self) -> tuple[Choices, Workload]:
        """What is chosen, and its cases. Raises ValueError where the typed values make none."""
        self._arrange()
        if self.workload.value == SWEEP:
            self._offer_kernels([self.form.current], [], network=False)
        choices = self._cases()
        found = self._load(choices)
        self._offer_kernels(list(dict.fromkeys(case.operator for case in found.cases)), found.kernels, found.network)
        if not self.kernels.value:
            raise ValueError("there is no kernel to run; give one with explore(kernels=[...])")
        conditions = {"threads": [int(count) for count in self.threads.value], "cache": self.cache.value}
        changed = {name: values for name, values in conditions.items() if values not in ([1], ["hot"])}
        return Choices(
            choices.source, choices.settings, {"kernels": self.catalogue.argument(self.kernels.value), **changed}
        ), found

    def _load(self, choices: Choices) -> Workload:
        """A file is read again only when it or its settings have changed: a model may take seconds."""
        if not isinstance(choices.source, Path):
            return choices.workload()
        key = choices, choices.source.stat().st_mtime_ns
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = key, choices.workload()
        return self._loaded[1]

    def add_file(self, path: Path) -> None:
        with self._changes.together():
            label = f"{path.name} (file)"
            self._uploads[label], self._offered_for, self._loaded = path, None, None
            self.workload.options = [SWEEP, *builtin_workloads(), *self._uploads]
            self.workload.value = label

    def choose(self, **settings: Any) -> None:
        """Set controls as a user would; see `Explorer.choose`."""
        settings = {name: value for name, value in settings.items() if value is not None}
        if workload := settings.pop("workload", None):
            if workload in builtin_workloads() or not Path(workload).is_file():
                self.workload.value = choose("workload", workload, builtin_workloads())
            else:
                self.add_file(Path(workload))
        if operator := settings.pop("operator", None):
            set_control("operator", self.form.operator, operator)
            self.workload.value = SWEEP
        controls = self.form.by_name if self.workload.value == SWEEP else {}
        if self._kind_of_file not in ("", ".toml"):
            controls = {"dtype": self.dtype, "dimensions": self.dimensions}
        controls |= {"kernels": self.kernels, "threads": self.threads, "cache": self.cache}
        for name in settings:
            choose("control", name, ["workload", "operator", *controls])
        for name, control in controls.items():
            if name in settings:
                set_control(name, control, settings[name])
