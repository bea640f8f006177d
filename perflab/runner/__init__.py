"""The verbs that execute kernels: `run`, `check` and `race`."""

from importlib import import_module
from typing import Any

# Imported on first use, so that the worker can load one module here without pandas.
_HOME_OF = {"run": "running", "warm_up": "running", "Progress": "progress", "check": "checking", "race": "racing"}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
