"""Results with invented times, in each form that gets its own kind of chart."""

import numpy as np

from perflab.bench.row import Row
from perflab.results import Results

SLOWNESS = {"scalar": 30, "auto": 2.2, "tuned": 1.1, "numpy": 4}


def rivals(point, shape, kernels=SLOWNESS, slow=1.0, **fields):
    rng = np.random.default_rng(point)
    items = int(np.prod(shape))
    limit = 8 * items / (200e9 if items < 4000 else 90e9 if items < 4e6 else 25e9)
    work = {"working_set_bytes": 8 * items, "bytes": 8 * items, "items": items, "ops": items}
    case = {
        "name": "",
        "operator": "op",
        "dtype": "f32",
        "layout": "",
        "params": {},
        "axes": tuple("nkc"[: len(shape)]),
    }
    rows = []
    for kernel, slowness in kernels.items():
        seconds = limit * slowness * slow * rng.uniform(0.95, 1.1)
        times = {"seconds": seconds, "seconds_low": seconds * 0.96, "seconds_high": seconds * 1.05}
        rounds = {"samples": list(seconds * rng.normal(1, 0.01, 12)), "allocations": [0, 1, 2] * 4}
        limits = {"limit_seconds": limit, "bound": "L2", "peer": kernel == "numpy"}
        rows.append(Row(point=point, shape=shape, kernel=kernel, **(case | work | times | rounds | limits | fields)))
    return rows


def results(points, **context):
    return Results([row for point in points for row in point], context)


def sweep(dtypes=("f32",), sizes=tuple(4**power for power in range(4, 14)), **options):
    cases = [(dtype, size) for dtype in dtypes for size in sizes]
    return results(rivals(point, (size,), dtype=dtype, **options) for point, (dtype, size) in enumerate(cases))


def network(dtypes=("f32", "qs8")):
    shapes = np.random.default_rng(0).integers(8, 200, (40, 3)).tolist()
    layers = [(dtype, tuple(shape)) for dtype in dtypes for shape in shapes]
    return results(
        rivals(i, shape, dtype=dtype, name=f"conv{i % 40}", network="net") for i, (dtype, shape) in enumerate(layers)
    )


def survey(count=200):
    rng = np.random.default_rng(0)
    return results(
        rivals(
            point,
            tuple(rng.integers(1, 300, 3).tolist()),
            {"tuned": 4 / rng.lognormal(0.7, 0.5), "numpy": 4},
            operator=str(rng.choice(["first_operator", "second", "third"])),
            dtype=str(rng.choice(["f32", "f16", "qu8", "qs8"])),
            layout=str(rng.choice(["ab", "ba"])),
        )
        for point in range(count)
    )


def foreign():
    """As a Google Benchmark program's file loads: times, and little else."""
    rows = [
        Row(point, "", "", "", "", (size,), {}, kernel, axes=("size",), seconds=size**power * 1e-9)
        for point, size in enumerate([8, 64, 512, 4096])
        for kernel, power in [("BM_sort", 1.2), ("BM_copy", 0.9)]
    ]
    return Results(rows, {"paired": False})
