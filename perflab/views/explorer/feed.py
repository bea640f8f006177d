"""What a run has said so far, and when it is worth drawing again."""

from dataclasses import replace
from time import monotonic

from perflab.cases import Workload
from perflab.measure import limits
from perflab.measure.row import Row
from perflab.results import Results
from perflab.runner import Progress
from perflab.runner.planning import plan
from perflab.views.explorer.choices import Choices

LEAST_PAUSE = 0.3  # seconds between drawings
REST = 4  # times as long as a drawing took, so that drawing leaves the machine quiet enough to time on
MOST_OUTLINED = 2000  # cases


class Feed:
    def __init__(self, choices: Choices, workload: Workload) -> None:
        self.fraction, self.message = 0.0, "Starting"
        self._rows: list[Row] = []
        self._drawn, self._next_drawing = 0, 0.0
        self._context = {"left_out": workload.left_out}
        # Rows without times for all the cases, so that the chart has its form and its axis from the first point.
        self._outline: list[Row] = []
        if len(workload.cases) <= MOST_OUTLINED and not workload.network:
            conditions = {name: choices.run.get(name) for name in ("threads", "cache", "misalign")}
            groups = plan(workload, choices.run["kernels"], conditions, None)
            self._outline = [
                replace(row, status="skipped") for group in groups for row in group.blank_rows(group.kernels[0])
            ]

    def hear(self, event: Row | Progress) -> None:
        if isinstance(event, Row):
            self._rows.append(event)
        else:
            self.fraction, self.message = (
                event.done / max(event.total, 1),
                event.message[:1].upper() + event.message[1:],
            )

    def is_due(self) -> bool:
        return len(self._rows) > self._drawn and monotonic() >= self._next_drawing

    def snapshot(self) -> tuple[Results, Results]:
        """The rows so far; and the same with the outline of those to come."""
        rows = list(self._rows)
        self._drawn = len(rows)
        done = {row.point for row in rows}
        context = self._context | {"machine": limits.remembered().to_dict()}
        return Results(rows, context), Results(rows + [row for row in self._outline if row.point not in done], context)

    def rest(self, drawing_seconds: float) -> None:
        self._next_drawing = monotonic() + max(LEAST_PAUSE, REST * drawing_seconds)
