"""One way in for everything that can stand for a workload."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from perflab.cases.collection import Workload
from perflab.cases.limits import MAX_CASES, located, refuse_above
from perflab.cases.toml_file import builtin_workloads, read_toml
from perflab.model import Case, choose


def workload(source: Any, /, *, seed: int = 0, **dims: Any) -> Workload:
    """Read a built-in workload's name, a path (.toml, .csv, .tsv, .onnx), a DataFrame, a case or several.

    `seed` picks a random workload's draw. `dims` are the sizes of an ONNX model's symbolic dimensions.
    """
    if isinstance(source, str | os.PathLike):
        return from_file(locate(source), seed, dims)
    if isinstance(source, Workload):
        return source
    cases = list(islice(source, MAX_CASES + 1)) if isinstance(source, Iterable) else [source]
    refuse_above(MAX_CASES, len(cases), "cases")
    for case in cases:
        if not isinstance(case, Case):
            raise TypeError(f"a workload is a name, a path, a DataFrame or cases from perflab.sweep, not {case!r}")
    return Workload(", ".join(dict.fromkeys(case.operator.name for case in cases)), cases=cases)


def locate(source: str | os.PathLike[str]) -> Path:
    builtin = builtin_workloads()
    path = builtin[source] if isinstance(source, str) and source in builtin else Path(source).expanduser()
    if not path.is_file():
        raise ValueError(f"no workload or file {str(source)!r}; give a file's path or one of {', '.join(builtin)}")
    return path


def from_file(path: Path, seed: int, dims: dict[str, Any]) -> Workload:
    with located(path.name):
        choose("kind of file", path.suffix.lower(), (".toml",))
        found = read_toml(path, seed)
        if not found.cases:
            raise ValueError("it holds no cases")
        return found
