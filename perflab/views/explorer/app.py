"""The explorer as a whole: its toolbar, and the thread that runs what the controls say."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import datetime
from itertools import count
from pathlib import Path
from threading import Event, Thread
from typing import Any

import ipywidgets as ipw

from perflab.cases import Workload
from perflab.operators import OPERATORS
from perflab.results import Results, words
from perflab.runner.running import run
from perflab.views import display
from perflab.views.explorer.catalogue import Catalogue
from perflab.views.explorer.choices import Choices
from perflab.views.explorer.controls import Controls
from perflab.views.explorer.feed import Feed
from perflab.views.explorer.readout import CODE, Readout
from perflab.views.explorer.source import SourceTab
from perflab.views.explorer.widgets import CopyButton, asset, styled

TICK = 0.15  # seconds between looks at a run


class Explorer(ipw.VBox):
    """`results` is the last run; `choose` and `run` do from code what the controls and the Run button do."""

    def __init__(self, catalogue: Catalogue, home: str | None) -> None:
        super().__init__()
        self.results: Results | None = None
        self._thread: Thread | None = None
        self._stop = Event()
        self._running = False
        self._error: Exception | None = None
        self._valid = False
        self.run_button = styled(ipw.Button(description="Run", icon="play"), "run")
        self.stop_button = ipw.Button(description="Stop", icon="stop")
        self.pin_button = ipw.Button(
            description="Pin", icon="thumb-tack", tooltip="Keep this run to compare with the next"
        )
        self.save_button = ipw.Button(description="Save", icon="save", tooltip="Save the results beside this notebook")
        self.copy_button = CopyButton()
        self.progress = ipw.FloatProgress(max=1)
        self.status, self.errors = styled(ipw.Label(), "status"), ipw.HTML()
        self.readout = Readout(SourceTab(catalogue), self._show_error)
        self.controls = Controls(catalogue, home, self._review, self._show_error)

        self.run_button.on_click(lambda _: self.start())
        self.stop_button.on_click(lambda _: self.stop())
        self.pin_button.on_click(lambda _: self.pin())
        self.save_button.on_click(lambda _: self._save_beside_notebook())
        self.copy_button.on_msg(lambda *_: setattr(self.readout.tabs, "value", [CODE]))
        buttons = [self.run_button, self.stop_button, self.status, self.pin_button, self.save_button, self.copy_button]
        body = [styled(self.controls, "controls"), styled(ipw.VBox([self.errors, self.readout]), "readout")]
        sheet = ipw.HTML(f"{display.STYLE}<style>{asset('explorer.css')}</style>", layout={"display": "none"})
        self.children = [sheet, styled(ipw.HBox(buttons), "toolbar"), self.progress, styled(ipw.HBox(body), "body")]
        styled(self, "explorer")
        self._review()

    def __repr__(self) -> str:
        return "<perflab explorer: run this cell in JupyterLab to use it>"

    def choose(self, **choices: Any) -> "Explorer":
        """Set controls by name: `workload`, `dimensions`, `operator`, `dtype`, `layout`, `shape`, `sweep` (its axes),
        `first`, `last`, `points`, `kernels`, `threads`, `cache`, or any of the operator's parameters."""
        self.controls.choose(**choices)
        return self

    @property
    def code(self) -> str:
        """The calls that run what is chosen."""
        return self.copy_button.text

    def _review(self) -> tuple[Choices, Workload] | None:
        """Read the controls. Say how much they ask for, or what is wrong with it."""
        try:
            choices, workload = self.controls.read()
            self.copy_button.text = choices.code(OPERATORS)
            self.readout.set_code(self.code)
            self.readout.source.offer(workload.cases, self.controls.kernels.value)
        except Exception as error:  # a user's operator may raise anything
            self._valid = False
            self._show_error(error)
            self._enable()
            return None
        self._valid, self._error = True, None
        self.errors.value = display.page(display.left_out_html(Results([], {"left_out": workload.left_out})))
        if not self._running:
            sizes = words.counted(len(workload.cases), "case"), words.counted(len(choices.run["kernels"]), "kernel")
            self.status.value = ", ".join(sizes)
        self._enable()
        return choices, workload

    def _show_error(self, error: Exception) -> None:
        self._error = error
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        self.errors.value = display.page(display.notes_html([f"{kind}{error}"], "perflab-bad perflab-error"))

    def _enable(self) -> None:
        self.run_button.disabled = self._running or not self._valid
        self.stop_button.disabled = not self._running
        self.save_button.disabled = self._running or not self.results
        self.pin_button.disabled = self.save_button.disabled and self.readout.pinned is None
        self.pin_button.description = "Pin" if self.readout.pinned is None else "Unpin"
        self.progress.layout.visibility = "visible" if self._running else "hidden"

    def start(self) -> None:
        """What the Run button does. It returns at once, so that the notebook still hears Stop."""
        if self._running:
            return
        if self._thread:
            self._thread.join()
        if (chosen := self._review()) is None:
            return
        self._running, self._stop, self.results = True, Event(), None
        self.progress.value, self.status.value = 0, "Starting"
        self._enable()
        self._thread = Thread(target=self._conduct, args=chosen, daemon=True)
        self._thread.start()

    def _conduct(self, choices: Choices, workload: Workload) -> None:
        """Run in one more thread, while this one passes on the latest word of its progress."""
        began = time.perf_counter()
        try:
            feed = Feed(choices, workload, self._draw_and_wait)
            feed.draw()
            with ThreadPoolExecutor(1) as pool:
                running = pool.submit(run, workload, **choices.run, progress=False, on_event=feed.hear, stop=self._stop)
                while not wait([running], TICK).done:
                    self.progress.value, self.status.value = feed.fraction, feed.message
            self.results = results = running.result()
            outcome = "Stopped after" if results.stopped else "Done in"
            self._finish(f"{outcome} {time.perf_counter() - began:.1f} s: {words.counted(len(results), 'row')}")
            self.readout.update(results, results)
        except Exception as error:  # raised in a thread, it would reach nobody
            self._show_error(error)
            self._finish("The run failed")

    def _draw_and_wait(self, results: Results, outline: Results) -> None:
        self.readout.update(results, outline)
        self.readout.chart.wait_until_drawn(self._stop)

    def _finish(self, status: str) -> None:
        self._running, self.status.value = False, status
        self._enable()

    def stop(self) -> None:
        """End the run, keeping the rows that it has."""
        self._stop.set()

    def run(self) -> Results:
        """Press Run and wait. Raises what the explorer shows as an error, and if any kernel fails its check."""
        self.start()
        try:
            while self._thread and self._thread.is_alive():
                self._thread.join(TICK)
        except KeyboardInterrupt:
            self.stop()
            raise
        if self._error:
            raise self._error
        assert self.results is not None
        self.results.raise_for_failures()
        return self.results

    def pin(self) -> None:
        """Keep the last run to compare with the following ones, or let go of the one that is kept."""
        self.readout.pin(self.results if self.readout.pinned is None else None)
        self._enable()

    def _save_beside_notebook(self) -> None:
        stem = f"results-{datetime.now():%Y%m%d-%H%M%S}"
        paths = (Path(f"{stem}{f'-{number}' * (number > 1)}.json") for number in count(1))
        path = next(path for path in paths if not path.exists())
        try:
            self.readout.results.save(path)
            self.status.value = f"Saved as {path}"
        except Exception as error:
            self._show_error(error)
