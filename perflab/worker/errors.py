"""An exception from a user's kernel, cut down to its cause and the user's own line."""

import linecache
import re
import site
import sysconfig
import traceback
from inspect import getattr_static
from pathlib import Path
from types import FrameType

from numba.core.errors import NumbaError
from numba.core.ir import Loc

_LIBRARIES = (
    *(str(Path(folder) / "_")[:-1] for folder in (sysconfig.get_path("stdlib"), Path(__file__).parents[1])),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen",
)
MAX_CAUSE = 400


def is_users(filename: str) -> bool:
    """Whether a source file is the user's own: not Python's, an installed package's or perflab's."""
    return not filename.startswith(_LIBRARIES)


def explain(error: BaseException) -> str:
    if "explanation" in vars(error):  # made by the worker
        return vars(error)["explanation"]
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    if isinstance(error, NumbaError):
        # Numba lists the innermost place first.
        places = [(name, int(line)) for name, line in re.findall(r"During: .* at (.+) \((\d+)\)", text)]
        if location := getattr(error, "loc", None):
            places.append((location.filename, location.line))
        text = _numba_cause(text)
    else:
        places = [place for step in reversed(list(traceback.walk_tb(error.__traceback__))) for place in _places(*step)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        text, places = error.msg, [(error.filename, error.lineno), *places]
    message = f"{type(error).__name__}: {text.strip()[:MAX_CAUSE]}".removesuffix(": ")
    for filename, line in places:
        if is_users(filename) and (source := linecache.getline(filename, line).strip()):
            is_cell = "ipykernel_" in filename or filename.startswith("<")
            return f"{message}\n{'cell' if is_cell else Path(filename).name}, line {line}: {source}"
    return message


def _places(frame: FrameType, line: int) -> list[tuple[str, int]]:
    """A frame's line and, inside Numba's compiler, the lines that it was working on."""
    in_numba = frame.f_globals.get("__name__", "").startswith("numba.")
    held = (getattr_static(value, "loc", None) for value in frame.f_locals.values()) if in_numba else ()
    return [(frame.f_code.co_filename, line), *((loc.filename, loc.line) for loc in held if isinstance(loc, Loc))]


def _numba_cause(text: str) -> str:
    if missing := re.search(r"No implementation of function .*\s+>>> (.*)", text):
        reason = re.search(r"raised a specific error:\s+\w+: (?!Failed in)(.*)", text)
        return f"Numba has no {missing[1]}" + (f": {reason[1]}" if reason else "")
    lines = (line.strip() for line in text.splitlines())
    cause = next((line for line in lines if line and not line.startswith("Failed in ")), "")
    return re.sub(r",? defined at .*", "", cause)
