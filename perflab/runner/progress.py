"""What a run says while it is going."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from perflab.bench.row import Row


@dataclass(frozen=True)
class Progress:
    done: int  # rows
    total: int
    message: str


class Reporter:
    """Passes rows and progress to a listener, and draws a bar in a terminal or a notebook."""

    def __init__(self, total: int, bar: bool, on_event: Callable[[Row | Progress], Any] | None) -> None:
        self.done, self.total, self.on_event = 0, total, on_event or (lambda event: None)
        self.bar = None
        if bar:
            from tqdm.auto import tqdm

            layout = "{percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}] {desc}"
            self.bar = tqdm(total=total, leave=False, disable=None, bar_format=layout, miniters=0, dynamic_ncols=True)

    def say(self, message: str) -> None:
        if self.bar is not None:
            # What follows these may take seconds, so they cannot wait for the next redraw.
            self.bar.set_description_str(message, refresh=message.startswith(("compiling", "loading", "measuring")))
            self.bar.update(0)
        self.on_event(Progress(self.done, self.total, message))

    def deliver(self, rows: list[Row]) -> None:
        self.done += len(rows)
        if self.bar is not None:
            self.bar.update(len(rows))
        for row in rows:
            self.on_event(row)

    def expect(self, more: int) -> None:
        self.total += more
        if self.bar is not None:
            self.bar.total = self.total

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
