"""The controls that ipywidgets lacks, and a live chart that needs no network."""

from collections.abc import Callable, Iterable
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from time import monotonic
from typing import Any

import anywidget
import ipywidgets
import traitlets
import vl_convert

from perflab.storage import cache_directory, read_checked, write_checked

MAX_DRAWING = 1.0  # seconds that a run waits for the browser


def asset(name: str) -> str:
    return (files("perflab.views.explorer") / name).read_text(encoding="utf-8")


def show(widget: ipywidgets.DOMWidget, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def styled(widget: Any, *names: str) -> Any:
    for name in names:
        widget.add_class(f"perflab-{name}")
    return widget


class Chips(anywidget.AnyWidget):
    """A row of buttons, of which one or several are on. `value` is a list either way."""

    _esm = asset("widgets.js")
    kind = traitlets.Unicode("chips").tag(sync=True)
    options: Any = traitlets.List().tag(sync=True)
    value: Any = traitlets.List().tag(sync=True)
    colours: Any = traitlets.Dict().tag(sync=True)
    several = traitlets.Bool(True).tag(sync=True)
    least = traitlets.Int(1).tag(sync=True)

    def offer(self, options: Iterable[str], wanted: Iterable[str] | None = None) -> None:
        """Change the options, keeping on those that are wanted or were on, or else the first."""
        options, wanted = list(options), list(self.value if wanted is None else wanted)
        with self.hold_sync():
            self.options = options
            self.value = [option for option in options if option in wanted] or options[: self.least]


class CopyButton(anywidget.AnyWidget):
    _esm = asset("widgets.js")
    kind = traitlets.Unicode("copy").tag(sync=True)
    text = traitlets.Unicode().tag(sync=True)


class Upload(anywidget.AnyWidget):
    """Receives a file of any size into a temporary folder, and hands its path to `on_file`."""

    _esm = asset("widgets.js")
    kind = traitlets.Unicode("upload").tag(sync=True)
    accept = traitlets.Unicode(".toml,.csv,.tsv,.onnx").tag(sync=True)

    def __init__(self, on_file: Callable[[Path], None], on_error: Callable[[Exception], None]) -> None:
        super().__init__()
        self._on_file, self._on_error = on_file, on_error
        self._folder: TemporaryDirectory[str] | None = None
        self.on_msg(self._receive)

    def _receive(self, _: Any, piece: dict[str, Any], buffers: list[memoryview]) -> None:
        following = None
        try:
            self._folder = self._folder or TemporaryDirectory(prefix="perflab-")
            path = Path(self._folder.name, Path(piece["name"]).name)
            with path.open("ab" if piece["start"] else "wb") as file:
                file.writelines(buffers)
            if (received := path.stat().st_size) < piece["size"]:
                following = received
            else:
                self._on_file(path)
        except OSError as error:
            self._on_error(error)
        finally:
            self.send({"next": following})


@cache
def _live_script() -> str:
    """Bundling takes over a second, so the result is kept on disk."""
    script = asset("live.js")
    key = sha256((version("vl-convert-python") + script).encode()).hexdigest()
    file = cache_directory() / f"chart-{key[:16]}.js"
    if stored := read_checked(file):
        return stored.decode()
    bundled = vl_convert.javascript_bundle(script)
    write_checked(file, bundled.encode())
    return bundled


class LiveChart(anywidget.AnyWidget):
    spec: Any = traitlets.Dict().tag(sync=True)
    width = traitlets.Int(680).tag(sync=True)  # of the room that it has; the browser keeps it up to date

    def __init__(self) -> None:
        type(self)._esm = _live_script()
        super().__init__()
        self._drawn = Event()
        self._watched = False  # a browser has answered, and has not fallen silent since
        self.on_msg(self._hear)
        self.observe(lambda _: self._drawn.clear(), "spec")

    def _hear(self, *_: Any) -> None:
        self._watched = True
        self._drawn.set()

    def wait_until_drawn(self, stop: Event) -> None:
        deadline = monotonic() + MAX_DRAWING
        while self._watched and self.spec and not stop.is_set() and not self._drawn.wait(0.02):
            self._watched = monotonic() < deadline
