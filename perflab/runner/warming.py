"""Get the worker ready while the user is still choosing what to run."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

from perflab.bench.hardware import limits
from perflab.runner.running import under_way
from perflab.runner.selection import is_installed
from perflab.worker import client


def warm_up() -> None:
    """Start the worker, and have it load the peers and measure the machine until a run needs it. Does not wait."""
    threading.Thread(target=_warm_up, daemon=True, name="perflab warm-up").start()


def _warm_up() -> None:
    from perflab.operators import OPERATORS

    kernels = (kernel for operator in OPERATORS.values() for kernel in operator.kernels)
    peers = dict.fromkeys(each.requires for each in kernels if each.requires and each.default and is_installed(each))
    with suppress(Exception):  # a run meets the same trouble, and has somewhere to report it
        for module in ("perflab.operators", *peers):
            if not under_way.is_set():
                list(client.stream(_load, module))
        if not under_way.is_set():
            limits.machine()


def _load(module: str) -> Iterator[None]:
    from numba.core.registry import cpu_target

    import_module(module)
    cpu_target.target_context.refresh()  # Numba's own imports, which it puts off until the first compilation
    yield
