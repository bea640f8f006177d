"""What a run has said so far. It is drawn between cases, since drawing beside a kernel would disturb its time."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from time import monotonic

from perflab.bench.hardware import limits
from perflab.bench.row import Row
from perflab.cases import Workload
from perflab.results import Results
from perflab.runner.planning import plan
from perflab.runner.progress import Progress
from perflab.views.explorer.choices import Choices

MIN_PAUSE = 0.25  # seconds between drawings
REST = 2  # times as long as a drawing took, so that most of a run goes to measuring
MAX_OUTLINED = 2000  # cases


class Feed:
    """`draw` gets the rows so far, and the same with the outline of those to come."""

    def __init__(self, choices: Choices, workload: Workload, draw: Callable[[Results, Results], None]) -> None:
        self.fraction, self.message = 0.0, "Starting"
        self._draw, self._next_drawing = draw, 0.0
        self._rows: list[Row] = []
        groups = plan(
            workload, choices.run["kernels"], {name: choices.run.get(name) for name in ("threads", "cache")}, None
        )
        # How many rows there are whenever the worker is idle. The last ones are drawn with the finished results.
        self._gaps = set(accumulate(len(group.cases) * len(group.kernels) for group in groups[:-1]))
        # Rows without times for all the cases, so that the chart has its form and its axis from the first point.
        outlined = groups if len(groups) <= MAX_OUTLINED and not workload.network else []
        self._outline = [
            replace(row, status="skipped") for group in outlined for row in group.blank_rows(group.kernels[0])
        ]

    def hear(self, event: Row | Progress) -> None:
        if isinstance(event, Progress):
            self.fraction = event.done / max(event.total, 1)
            self.message = event.message[:1].upper() + event.message[1:]
            return
        self._rows.append(event)
        if len(self._rows) in self._gaps and (began := monotonic()) >= self._next_drawing:
            self.draw()
            self._next_drawing = monotonic() + max(MIN_PAUSE, REST * (monotonic() - began))

    def draw(self) -> None:
        done = {row.point for row in self._rows}
        to_come = [row for row in self._outline if row.point not in done]
        context = {"machine": limits.remembered().to_dict()}
        self._draw(Results(self._rows, context), Results(self._rows + to_come, context))
