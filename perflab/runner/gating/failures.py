"""A benchmark that fails in one revision gets a verdict, and the others go on."""

from collections.abc import Callable

from perflab.bench.revisions.sides import Failure, Side
from perflab.results.paired import Benchmark

ONE_SIDE = "one side only"


def attempt(step: Callable[[Benchmark, Side, Side], None], benchmark: Benchmark, old: Side, new: Side) -> bool:
    """Whether the step went well. If not, the processes may be dead or unlike, and must not be used again."""
    try:
        step(benchmark, old, new)
    except Failure as failure:
        benchmark.status = failure.status
        benchmark.message = f"{failure.status} in {failure.tree.name}: {failure}"
        if failure.tree is old.tree and failure.status != "skipped":
            benchmark.status = ONE_SIDE
            benchmark.message = f"it runs only in {new.tree.name} ({benchmark.message})"
        return False
    return True
