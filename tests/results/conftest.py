import numpy as np
import pytest

from perflab.bench.row import Row
from perflab.bench.timing.statistics import interval

MACHINE = {"cpu": "Test CPU", "cores": 2, "clock_hz": 3e9, "caches": {"L1": 32768, "L2": 1 << 20}, "features": ["avx2"]}


@pytest.fixture
def context():
    return {"workload": "invented", "machine": MACHINE, "versions": {"numpy": "2"}, "seed": 0, "date": "2027-01-02"}


@pytest.fixture
def row():
    """Makes a row of invented durations: 5 allocations of 4 rounds, each allocation with its own luck."""
    random = np.random.default_rng(0)

    def make(kernel, seconds=None, point=0, n=1000, noise=0.002, luck=0.0, **fields):
        case = {
            "name": "",
            "operator": "relu",
            "dtype": "f32",
            "layout": "",
            "shape": (n,),
            "axes": ("n",),
            "params": {},
        }
        work = {"bytes": 8 * n, "working_set_bytes": 8 * n, "items": n, "ops": n}
        made = Row(**case | work | {"point": point, "kernel": kernel, "peer": kernel in ("numpy", "torch")} | fields)
        if seconds:
            factors = np.exp(random.normal(0, noise, 20) + np.repeat(random.normal(0, luck, 5), 4))
            made.samples, made.allocations = (seconds * factors).tolist(), np.repeat(range(5), 4).tolist()
            made.seconds, made.seconds_low, made.seconds_high = interval(made.samples, made.allocations)
            made.calls_per_sample = 100
        return made

    return make
