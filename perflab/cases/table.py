"""Workloads as tables of shapes: a CSV file as a spreadsheet saves it, or a DataFrame."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from perflab.cases.collection import Workload
from perflab.cases.limits import MAX_CASES, MAX_COLUMNS, MAX_TABLE_BYTES, located, read_text, refuse_above
from perflab.cases.sweeps import CASE_FIELDS, find_operator, make_case
from perflab.model import Case, whole_number

DELIMITERS = ",;\t"
TITLE_LINES = 50
NO_HEADER = "no header names the columns m, n and k, or `operator` and the shape"
TOTAL = re.compile(r"(grand |sub-? ?)?totals?\b.*|sum:?", re.IGNORECASE)
KEYWORDS = ("operator", "dtype", "layout", "cache", "weights")  # columns whose values may be in any letter case


def read_csv(path: Path, dtype: str | None) -> Workload:
    text = read_text(path, MAX_TABLE_BYTES)
    refuse_above(MAX_CASES + TITLE_LINES, max(text.count("\n"), text.count("\r")), "lines")
    lines = io.StringIO(text, newline=None)
    try:
        header_number, delimiter, header = find_header(lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(number, cells) for number, cells in enumerate(reader, header_number + 1) if "".join(cells).strip()]
    except csv.Error as error:
        raise ValueError(f"not a readable table: {error}") from None
    refuse_above(MAX_CASES, len(rows), "rows")
    for number, cells in rows:
        with located(f"row {number}"):
            check_alignment(cells, header, rows[0][1], delimiter)
    return read_rows(path.stem, header, rows, dtype)


def read_dataframe(frame: Any, dtype: str | None) -> Workload:
    refuse_above(MAX_CASES, len(frame), "rows")
    if not is_header(header := headings(frame.columns)):
        raise ValueError(NO_HEADER)
    cells = frame.astype(object).where(frame.notna(), "").itertuples(index=False)
    return read_rows("table", header, zip(frame.index, cells, strict=True), dtype)


def headings(cells: Iterable[Any]) -> list[str]:
    return ["_".join(str(cell).lower().split()) for cell in cells]


def is_header(names: list[str]) -> bool:
    return {"m", "n", "k"} <= set(names) or ("operator" in names and sum(map(bool, names)) > 1)


def find_header(lines: Iterable[str]) -> tuple[int, str, list[str]]:
    """The header tells the delimiter, and anything above it is a title."""
    for number, line in enumerate(islice(lines, TITLE_LINES), 1):
        refuse_above(MAX_COLUMNS, max(map(line.count, DELIMITERS)) + 1, "columns")
        for delimiter in DELIMITERS:
            if is_header(names := headings(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))):
                return number, delimiter, names
    raise ValueError(f"{NO_HEADER}, separated by commas, semicolons or tabs")


def check_alignment(cells: list[str], header: list[str], first_row: list[str], delimiter: str) -> None:
    """Refuse a row whose values may have slipped into their neighbours' columns."""
    named = max(index for index, name in enumerate(header, 1) if name)
    if "".join(cells[len(header) :]).strip() or len(cells) > max(len(header), len(first_row)):
        raise ValueError(f"{len(cells)} values for {named} columns; put a value that holds {delimiter!r} in quotes")
    if len(cells) < named:
        raise ValueError(f"{len(cells)} values for {named} columns; keep the {delimiter!r} before an empty value")
    if any("\n" in cell and cell.count(delimiter) >= named - 1 for cell in cells):
        raise ValueError("an unclosed quote runs on into the rows below")


def read_rows(name: str, header: list[str], rows: Iterable[tuple[Any, Sequence[Any]]], dtype: str | None) -> Workload:
    """A column headed `layer` says that the rows are a network, in order."""
    workload, unused = Workload(name, network="layer" in header), dict[str, None]()
    repeated = {heading for heading, count in Counter(header).items() if count > 1}
    for number, cells in rows:
        stripped = (cell.strip() if isinstance(cell, str) else cell for cell in cells)
        row = {heading: cell for heading, cell in zip(header, stripped, strict=False) if str(cell)}
        if not row:
            continue
        with located(f"row {number}"):
            if "operator" in header and "operator" not in row:
                raise ValueError("`operator` is empty")
            if any(isinstance(cell, str) and TOTAL.fullmatch(cell) for cell in row.values()):
                raise ValueError("this looks like a row of totals; delete it, or rename it if it is a case")
            filled = set(row)
            workload.cases.append(take_case(row, dtype))
            if twice := repeated & (filled - set(row)):
                raise ValueError(f"two columns are headed `{min(twice)}`, so its value is ambiguous")
        unused |= dict.fromkeys(filter(None, row))
    workload.left_out = [f"column `{heading}`: not a setting of its row's operator" for heading in unused]
    return workload


def take_case(row: dict[str, Any], dtype: str | None) -> Case:
    """Make a row's case, removing the cells that it uses."""
    row.update({key: row[key].lower() for key in KEYWORDS if isinstance(row.get(key), str)})
    operator = find_operator(row.pop("operator", "gemm"))
    axes = [axis.lower() for axis in operator.axes]
    sizes = tuple(whole_number(axis, row.pop(axis), 0, 2**62) for axis in axes if axis in row)
    if len(sizes) != (0 if "shape" in row else len(axes)):
        raise ValueError(f"{operator.name} needs either a `shape` or a number in each of {', '.join(axes)}")
    settings = {"dtype": dtype, "shape": sizes, "name": row.pop("layer", None)}
    known = ("dtype", "layout", "shape", *CASE_FIELDS, *(parameter.name for parameter in operator.parameters))
    return make_case(operator, **settings | {key: row.pop(key) for key in known if key in row})
