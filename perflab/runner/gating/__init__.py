"""`gate`: check and time the working tree against a git revision, in pairs of fresh processes."""

import re
from math import inf
from numbers import Real
from os import PathLike
from pathlib import Path

from perflab.bench.revisions.sides import unpacked
from perflab.checks.tolerance import Tolerance
from perflab.results.decision import fraction
from perflab.results.paired import PairedGate
from perflab.runner.gating.alternation import Alternation
from perflab.runner.gating.equivalence import Equivalence


def gate(
    file: str | PathLike[str],
    against: str = "main",
    fail_slower: float | str = "5%",
    *,
    filter: str | None = None,
    build: str | None = None,
    check: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = 60,
    budget: float = 120,
) -> PairedGate:
    """Whether the working tree gives the same results as a git revision, and is no slower than `fail_slower` allows.

    Each `bench_*` function in `file` does its set-up and returns a function and its arguments.
    filter: a regular expression that a benchmark's name must match.
    build: a shell command that compiles the revision's copy in place.
    check: False compares only the times, for a change that is meant to alter the results.
    rtol, atol: how far the results may differ, as in `race`.
    timeout: seconds after which a call, a set-up or an import is given up.
    budget: seconds after which no further pair of processes is started for an undecided benchmark.
    """
    threshold = fraction(fail_slower)
    tolerance = Tolerance.of(rtol, atol, is_final=True)
    for name, seconds in {"timeout": inf if timeout is None else timeout, "budget": budget}.items():
        if not isinstance(seconds, Real) or not seconds > 0:
            raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
    try:
        pattern = re.compile(filter or "")
    except re.error as error:
        raise ValueError(f"the filter {filter!r} is not a regular expression: {error}") from None
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ValueError(f"there is no file {str(file)!r} to take benchmarks from")
    with unpacked(path, against, build, timeout) as revisions:
        found = Equivalence(revisions, tolerance, check)
        found.run(pattern, 1 + threshold)
        Alternation(revisions, found.habits).run(found.benchmarks, budget)
    return PairedGate.of(
        found.benchmarks,
        threshold,
        f"{against} ({revisions.commit[:7]})",
        check,
        borrowed=found.borrowed,
        deferred=revisions.old.loan.deferred,
        stray=found.stray,
    )
