"""How much a sweep or a workload file may hold, and errors that say where the trouble is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_CASES = 100_000
MAX_COLUMNS = 16_384  # as in a spreadsheet
MAX_NESTING = 32
MAX_TOML_BYTES = 2**20
MAX_TABLE_BYTES = 2**23
MAX_MODEL_BYTES = 2**31  # protobuf's own limit; larger models keep their weights in other files, which we never open


def refuse_above(limit: int, found: int, unit: str) -> None:
    if found > limit:
        raise ValueError(f"{found:,} {unit} is over the limit of {limit:,}")


def read_bytes(path: Path, limit: int) -> bytes:
    refuse_above(limit, path.stat().st_size, "bytes")
    return path.read_bytes()


def read_text(path: Path, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a file, row or layer in front of any complaint about what it holds."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{place}: {error}") from None
