"""Results on disk: Google Benchmark's JSON, with everything that it has no field for under the key `perflab`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf, isfinite
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import pandas as pd
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, ValidationError, with_config
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from perflab.bench.row import FAILED, TIMED, Row
from perflab.memory import free_bytes
from perflab.model import choose
from perflab.results import foreign
from perflab.results.table import RATES, is_timed
from perflab.results.words import case_text, machine_of

FORMAT = 1
MEMORY_PER_BYTE = 8  # that reading a file takes, with room to spare
MAX_REPETITIONS = 10  # Google Benchmark's U test asks for nine; every round is kept under `perflab`


@with_config(extra="allow")
class KnownMachine(TypedDict, total=False):
    cores: int
    clock_hz: float | None
    caches: dict[Annotated[str, Field(pattern=r"^L\d$")], int]
    features: list[str]


@with_config(extra="allow")
class KnownContext(TypedDict, total=False):
    """The parts of a context whose form is relied on."""

    machine: KnownMachine | None
    foreign_machine: KnownMachine
    versions: dict[str, Any]
    left_out: list[str]
    runs: PositiveInt


def checked(row: Row) -> Row:
    choose("status", row.status, (*TIMED, *FAILED, "skipped"))
    if not all(0 < seconds < inf for seconds in row.samples):
        raise ValueError("a sample must be a positive number of seconds")
    row.params = {name: restored(value) for name, value in row.params.items()}
    return row


class Versioned(BaseModel):
    format: PositiveInt


class Stored(Versioned):
    """Format 1. A field added to `Row` needs a default, so that stored files still open."""

    model_config = ConfigDict(ser_json_inf_nan="strings")
    context: KnownContext
    rows: list[Annotated[Row, AfterValidator(checked)]]


def without_folders(text: str) -> str:
    """Folders give away a user's name, so a message keeps only the names of its files."""
    for home in {str(Path.home()), Path.home().as_posix()} - {"/"}:  # a home's name may hold spaces
        text = re.sub(rf"(?<![\w.]){re.escape(home)}(?![\w.-])", "~", text)
    return re.sub(r"""(?<![^\s"'(=])(?:[A-Za-z]:|~)?(?:[/\\]+[^\s/\\"']+)+[/\\]+(?=[^\s/\\"'])""", "", text)


def shareable(rows: Sequence[Row]) -> list[Row]:
    return [replace(row, message=without_folders(row.message)) if row.message else row for row in rows]


def to_csv(table: pd.DataFrame) -> bytes:
    """A spreadsheet would run a name that starts like a formula; a leading apostrophe keeps it text."""

    def as_text(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r\n]|\s*[=+\-@]", value) else value

    words = {column: table[column].map(as_text) for column in table.select_dtypes(exclude=["number", "bool"])}
    return table.assign(**words).rename(columns=as_text).to_csv(index=False).encode("utf-8-sig")


def to_benchmark_json(rows: Sequence[Row], context: Mapping[str, Any]) -> bytes:
    machine = machine_of(context)
    header = {"date": context.get("date", ""), "executable": "perflab", **describe(machine), "json_schema_version": 1}
    context = (
        {**context, "workload": without_folders(str(context.get("workload", "")))} if "workload" in context else context
    )
    stored = Stored.model_construct(format=FORMAT, context=dict(context), rows=list(rows))
    sections = {
        "context": to_json(header, indent=1),
        "benchmarks": b"[\n%s\n]" % b",\n".join(map(to_json, benchmarks(rows))),
        "perflab": stored.model_dump_json(fallback=plain, warnings=False).encode(),
    }
    return b"{\n%s\n}\n" % b",\n".join(b'"%s": %s' % (name.encode(), text) for name, text in sections.items())


def plain(value: Any) -> Any:
    """A user's parameter may be anything."""
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "__name__", None) or repr(value)


def describe(machine: Mapping[str, Any]) -> dict[str, Any]:
    """In the fields where Google Benchmark has them."""
    caches = [
        {"type": "Data" if name == "L1" else "Unified", "level": int(name[1:]), "size": size}
        for name, size in machine.get("caches", {}).items()
    ]
    return {
        "num_cpus": machine.get("cores", 0),
        "mhz_per_cpu": round((machine.get("clock_hz") or 0) / 1e6),
        "caches": caches,
    }


def benchmarks(rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
    families: dict[str, int] = {}
    instances: Counter[str] = Counter()
    names: Counter[str] = Counter()
    for row in rows:
        if not is_timed(row) and row.status not in FAILED:
            continue
        name = "/".join([row.kernel, *case_text(row).replace("=", ":").split()])
        names[name] += 1
        name += f"/copy:{names[name]}" if names[name] > 1 else ""
        seconds = repetitions(row)
        for index, each in enumerate(seconds):
            yield {
                "name": name,
                "family_index": families.setdefault(row.kernel, len(families)),
                "per_family_instance_index": instances[row.kernel],
                "run_name": name,
                "run_type": "iteration",
                "repetitions": len(seconds),
                "repetition_index": index,
                "threads": row.threads,
                "iterations": max(1, row.calls_per_sample * (len(row.samples) // len(seconds))),
                "real_time": each * 1e9,
                "cpu_time": each * 1e9,  # only the wall clock is read
                "time_unit": "ns",
                **(
                    counters(row, each)
                    if each
                    else {"error_occurred": True, "error_message": f"{row.status}: {row.message}"}
                ),
            }
        instances[row.kernel] += 1


def repetitions(row: Row) -> list[float]:
    """The medians of runs of consecutive rounds. A failure has one repetition of no time, as in Google Benchmark."""
    if not is_timed(row):
        return [0.0]
    samples = row.samples or [row.seconds]
    count = min(len(samples), MAX_REPETITIONS)
    return [median(samples[len(samples) * i // count : len(samples) * (i + 1) // count]) for i in range(count)]


def counters(row: Row, seconds: float) -> dict[str, float]:
    rates = {name: getattr(row, work) / seconds for name, work in RATES.items() if getattr(row, work)}
    if row.useful_ops == row.ops:
        rates.pop("useful_ops_per_second", None)
    return rates | {name: value for name, value in row.counters.items() if isfinite(value)}


def restored(value: Any) -> Any:
    """A parameter as it was before JSON, which has neither tuples nor infinity."""
    if isinstance(value, list):
        return tuple(map(restored, value))
    return float(value) if value in ("Infinity", "-Infinity", "NaN") else value


def read(path: Path) -> tuple[list[Row], dict[str, Any]]:
    # The limit follows the machine, so that whatever `save` wrote opens somewhere.
    if (size := path.stat().st_size) > (most := free_bytes() // MEMORY_PER_BYTE):
        raise ValueError(f"{path} has {size:,} bytes; the limit is {most:,}, an eighth of the free memory")
    try:
        document = from_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; a results file is JSON, saved as UTF-8") from None
    except ValueError as error:
        cause = "is empty or cut short" if str(error).startswith("EOF") else "is not readable as JSON"
        raise ValueError(f"{path} {cause}: {error}") from None
    if not isinstance(document, dict) or "benchmarks" not in document:
        raise ValueError(
            f"{path} is neither perflab's nor Google Benchmark's nor pytest-benchmark's JSON: it has no `benchmarks`"
        )
    try:
        if "perflab" not in document:
            return foreign.contents(document, path.stem)
        return contents(document["perflab"])
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "perflab"
        raise ValueError(f"{path} is damaged at {where}: {first['msg']}") from None
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None


def contents(section: Any) -> tuple[list[Row], dict[str, Any]]:
    if (version := Versioned.model_validate(section).format) > FORMAT:
        raise ValueError(f"is in format {version}, and this perflab reads up to {FORMAT}; upgrade perflab")
    stored = Stored.model_validate(section)
    return stored.rows, dict(stored.context)
