"""A performance lab: is a CPU kernel right, how fast is it, how far from the machine's limit, and why?"""

from importlib import import_module
from typing import Any

# Names are imported on first use, so that `import perflab` does not wait for Numba, pandas or Altair.
_HOMES = {
    "model": ("Call", "Case", "Cost", "Kernel", "Operator", "Parameter", "Skip"),
    "operators": ("average_pool", "bnnm", "gemm", "global_average_pool", "max_pool", "relu", "sum_pool"),
    "cases": ("sweep", "workload"),
    "bench.hardware.limits": ("machine",),
    "results": ("Results", "compare", "load"),
    "runner.checking": ("check",),
    "runner.gating": ("gate",),
    "runner.racing": ("race",),
    "runner.running": ("run",),
    "views.explorer": ("explore",),
    "views.listing": ("assembly",),
    "views.grading": ("grade",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted([*_HOME_OF, "simd"])


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'perflab' has no attribute {name!r}")
    found = (
        import_module("perflab.simd") if name == "simd" else getattr(import_module(f"perflab.{_HOME_OF[name]}"), name)
    )
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return __all__
