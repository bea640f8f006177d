"""One way in for everything that can stand for a workload."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from perflab.cases.collection import Workload
from perflab.cases.limits import MAX_CASES, located, refuse_above
from perflab.cases.table import read_csv, read_dataframe
from perflab.cases.toml_file import builtin_workloads, read_toml
from perflab.model import DTYPES, Case, choose


def workload(source: Any, /, *, seed: int = 0, dtype: str | None = None, **dims: Any) -> Workload:
    """Read a built-in workload's name, a path (.toml, .csv, .tsv, .onnx), a DataFrame, a case or several.

    `seed` picks a random workload's draw. `dtype` is for a table's rows that name none, or a whole ONNX model.
    `dims` are the sizes of an ONNX model's symbolic dimensions.
    """
    path = locate(source) if isinstance(source, str | os.PathLike) else None
    kind = path.suffix.lower() if path else "DataFrame" if hasattr(source, "itertuples") else ""
    with located(path.name) if path else nullcontext():
        if path:
            choose("kind of file", kind, (".toml", ".csv", ".tsv", ".txt", ".onnx"))
        if dims and kind != ".onnx":
            raise ValueError(f"only an ONNX model has dimensions to set, such as `{min(dims)}`")
        if dtype and kind in (".toml", ""):
            raise ValueError("these cases have their own dtypes; `dtype` is for tables and ONNX models")
        if dtype:
            choose("dtype", dtype, DTYPES)
        if not kind:
            return from_cases(source)
        found = read_dataframe(source, dtype) if path is None else from_file(path, kind, seed, dtype, dims)
        if not found.cases:
            raise ValueError("; left out: ".join(["the workload holds no cases", *found.left_out[:5]]))
        return found


def from_cases(source: Any) -> Workload:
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


def from_file(path: Path, kind: str, seed: int, dtype: str | None, dims: dict[str, Any]) -> Workload:
    if kind != ".onnx":
        return read_toml(path, seed) if kind == ".toml" else read_csv(path, dtype)
    if not find_spec("onnx"):
        raise ValueError('reading ONNX models needs the onnx package: pip install "perflab[onnx]"')
    from perflab.cases.onnx_model import read_onnx

    return read_onnx(path, dtype, dims)
