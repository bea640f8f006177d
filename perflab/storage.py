"""Where perflab's own files lie, and the one way in which any file is written."""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

import platformdirs

CHECKSUM_BYTES = 32


def shipped(folder: str) -> Path:
    """`notebooks` or `workloads`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def cache_directory() -> Path:
    return Path(os.environ.get("PERFLAB_CACHE") or platformdirs.user_cache_dir("perflab"))


def write_whole(path: Path, content: bytes) -> None:
    """Replace the file in one step, so that a failure or a kill leaves the earlier one as it was."""
    target = path.resolve()
    draft = target.with_name(f".perflab-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(path.name) + content).digest()


def write_checked(path: Path, content: bytes) -> None:
    """Write to the cache, with a checksum. With nowhere to write, the next process makes the content again."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content + _checksum(path, content))


def read_checked(path: Path) -> bytes | None:
    """What was written; or None if the file is missing or damaged, so that the content is made again."""
    with suppress(OSError):
        stored = path.read_bytes()
        content, checksum = stored[:-CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
        if checksum == _checksum(path, content):
            return content
    return None
