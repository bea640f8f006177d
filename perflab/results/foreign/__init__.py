"""Other programs' results files, as rows."""

from typing import Any

from perflab.bench.row import Row
from perflab.results.foreign import google_benchmark, pytest_benchmark


def contents(document: dict[str, Any], name: str) -> tuple[list[Row], dict[str, Any]]:
    """Both programs write a list of `benchmarks`; only pytest-benchmark has `machine_info`."""
    reader = pytest_benchmark if "machine_info" in document else google_benchmark
    rows, context = reader.Document.model_validate(document).contents()
    return rows, {"workload": name, "paired": False, **context}
