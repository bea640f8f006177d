"""`Results`: the rows of a run, with every way of looking at them."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from perflab.bench.row import FAILED, Row
from perflab.model import choose
from perflab.results import files
from perflab.results.ratios import ratio_frame, speedups
from perflab.results.table import frame, is_timed, pass_rows
from perflab.results.verdict import verdict
from perflab.results.words import failure_text
from perflab.storage import write_whole

MAX_FAILURES_LISTED = 10


class Results:
    """What `run`, `race` and `load` return. In a notebook it shows its verdict, chart and table."""

    def __init__(self, rows: Iterable[Row], context: Mapping[str, Any] | None = None) -> None:
        self.rows = list(rows)
        self.context = dict(context or {})

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each case, kernel and condition."""
        return frame(self.rows)

    @cached_property
    def pass_rows(self) -> list[Row]:
        return pass_rows(self.rows)

    @cached_property
    def passes(self) -> pd.DataFrame:
        """A network's whole pass for each operator, dtype, condition and kernel, with its ratio to the fastest peer."""
        table = frame(self.pass_rows).drop(columns=["shape", "params"]).rename(columns={"count": "layers"})
        return table.join(ratio_frame(speedups(self.pass_rows)).loc[:, "baseline":])

    @property
    def paired(self) -> bool:
        """Whether kernels were timed in the same rounds; another program's are not."""
        return self.context.get("paired", True)

    @property
    def stopped(self) -> bool:
        return bool(self.context.get("stopped"))

    @property
    def checked(self) -> bool:
        """False for `race(check=False)`, whose rows are `ok` whatever they computed."""
        return self.context.get("checked", True)

    def ratios(self, baseline: str | None = None) -> pd.DataFrame:
        """Each row's speed-up over a kernel: by default the fastest peer, or else the first. Indexed like `table`."""
        return ratio_frame(speedups(self.rows, baseline, self.paired))

    @cached_property
    def verdict(self) -> str:
        return verdict(self.rows, self.paired, self.stopped, self.checked)

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if row.status in FAILED]

    @property
    def ok(self) -> bool:
        """No kernel was wrong, raised, crashed or timed out."""
        return not self.failures

    @property
    def timed(self) -> bool:
        """Whether anything at all has a time."""
        return any(map(is_timed, self.rows))

    def raise_for_failures(self) -> None:
        if failed := self.failures:
            lines = map(failure_text, failed[:MAX_FAILURES_LISTED])
            raise AssertionError("\n".join([f"{len(failed)} of {len(self)} rows failed:", *lines]))

    def save(self, path: str | PathLike[str]) -> None:
        """Write `.json`, which `load` and Google Benchmark's tools read, or export the table as `.csv`."""
        path = Path(path).expanduser()
        kind = choose("kind of results file", path.suffix.lower(), (".json", ".csv"))
        rows = files.shareable(self.rows)
        write_whole(path, files.to_csv(frame(rows)) if kind == ".csv" else files.to_benchmark_json(rows, self.context))

    def chart(self, y: str | None = None, x: str | None = None, baseline: str | None = None) -> Any:
        """An Altair chart, by default of throughput against size."""
        return import_module("perflab.views.charts").chart(self, y=y, x=x, baseline=baseline)

    def roofline(self) -> Any:
        return import_module("perflab.views.charts").roofline(self)

    def __repr__(self) -> str:
        return f"<Results, {len(self)} rows: {self.verdict}>"

    def _ipython_display_(self) -> None:
        import_module("perflab.views.display").show_results(self)


def load(path: str | PathLike[str]) -> Results:
    """Read a file that `save` wrote, or the JSON of any Google Benchmark program."""
    return Results(*files.read(Path(path).expanduser()))
