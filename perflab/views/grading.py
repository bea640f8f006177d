"""`grade`: mark an exercise. Its check rests on facts that every run repeats; only its tier rests on a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise
from math import isfinite, nan
from numbers import Real
from os import PathLike
from typing import Any

import nbformat
import pandas as pd

import perflab
from perflab.bench.row import TIMED
from perflab.cases.sweeps import make_case
from perflab.checks.verdict import Verdict
from perflab.model import Case, Kernel, Operator
from perflab.operators import find
from perflab.results import words
from perflab.runner.selection import choose_kernels
from perflab.views.display import page
from perflab.worker.errors import explain

MEDALS = {"bronze": "#e0a878", "silver": "#c9ced6", "gold": "#f2c94b"}
TICK = "\u2714"
SIGNS = {True: f'<b style="color:#009e73">{TICK}</b>', False: '<b style="color:#d55e00">\u2718</b>'}
CHIP = "padding:2px 10px;border:1px solid #999999;border-radius:11px"
BUDGET = 0.15  # seconds for each side of the race: a mark deserves more rounds than a point on a chart
RECORD = "perflab_grade"  # the key, in an output's metadata, that `marks` reads
Needs = Mapping[str, Callable[[Any], bool]]


@dataclass(repr=False)
class Grade:
    """`ok` is the exercise's check. `tier` is earned only with it."""

    exercise: str
    findings: list[tuple[bool, str]] = field(default_factory=list)
    verdict: Verdict | None = None
    baseline: str = ""
    speedup: float = nan
    tiers: Mapping[str, float] = field(default_factory=dict)
    speed: str = ""

    @property
    def ok(self) -> bool:
        return bool(self.findings) and all(met for met, _ in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def tier(self) -> str:
        return ["", *(name for name, least in self.tiers.items() if self.ok and self.speedup >= least)][-1]

    @property
    def headline(self) -> str:
        return f"{self.exercise}: {'passed' if self.ok else 'not yet'}" + f", {self.tier}" * bool(self.tier)

    def __repr__(self) -> str:
        lines = [self.headline, *(f"{'yes' if met else 'NO '}  {text}" for met, text in self.findings)]
        if self.verdict is not None and not self.verdict.ok:
            lines.append(repr(self.verdict))
        if self.speed:
            lines += [self.speed, ", ".join(f"{name} {least:g}x" for name, least in self.tiers.items())]
        return "\n".join(lines)

    def html(self) -> str:
        """Styles are inline, since Lab drops a style sheet from a notebook that someone else ran."""
        parts = [f"<div><b>{escape(self.headline)}</b></div>"]
        for met, text in self.findings:
            first, *rest = map(escape, text.splitlines() or [""])
            parts.append(f"<div>{SIGNS[met]} {first}</div>")
            parts += [f'<div style="margin-left:1.2em;opacity:.75">{line}</div>' for line in rest]
        if self.verdict is not None and not self.verdict.ok:
            parts.append(f'<div style="margin-top:.4em">{self.verdict._repr_html_()}</div>')
        if self.speed:
            chips = []
            for name, least in self.tiers.items():
                earned = self.ok and self.speedup >= least
                look = f"background-color:{MEDALS[name]};color:#14181c" if earned else "opacity:.6"
                chips.append(f'<span style="{CHIP};{look}">{name} {least:g}x{f" {TICK}" * earned}</span>')
            parts += [f"<div>{escape(self.speed)}</div>", f'<div style="margin-top:.4em">{" ".join(chips)}</div>']
        return page(f'<div style="line-height:1.6">{"".join(parts)}</div>')

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        record = {
            "exercise": self.exercise,
            "ok": self.ok,
            "tier": self.tier,
            "speedup": self.speedup if isfinite(self.speedup) else None,
            "baseline": self.baseline,
        }
        return {"text/html": self.html(), "text/plain": repr(self)}, {RECORD: record}


def grade(
    answer: Any,
    task: str | Operator | Callable[[Any], Any],
    *,
    vectorised: bool = False,
    needs: Needs | None = None,
    baseline: Any = "scalar",
    tiers: Sequence[float] = (),
    **case: Any,
) -> Grade:
    """Mark an answer. A wrong answer is a `Grade` that says why, never an exception.

    task: the operator that a kernel must compute; or, for any other answer, a function that takes it and asserts.
    case: the dtype, layout, shape, parameters and conditions, as in `sweep`. A kernel is checked on every shape, and
        its hot loop is read and timed on this one.
    vectorised, needs: what its hot loop must be like. `needs` maps a sentence to a test of `assembly`'s listing.
    tiers: the speed-ups over the `baseline` kernel, in the same run, that earn bronze, silver and gold.
    """
    if not isinstance(task, str | Operator):
        if not callable(task):
            raise TypeError(f"the task is an operator, or a function that tests the answer, not {task!r}")
        if vectorised or needs or tiers or case:
            raise ValueError("a test function decides alone: a case, tiers and a loop's needs are for an operator")
        return _by_test(answer, task)
    numbers = isinstance(tiers, Sequence) and all(isinstance(least, Real) for least in tiers)
    if not numbers or len(tiers) not in (0, len(MEDALS)) or not all(low < high for low, high in pairwise([0, *tiers])):
        raise ValueError(f"tiers are three rising speed-ups, for {', '.join(MEDALS)}, not {tiers!r}")
    posed = make_case(find(task), **case)
    (kernel,) = choose_kernels(posed.operator, [answer])
    rival = choose_kernels(posed.operator, [baseline])[0] if tiers else None
    verdict = perflab.check(answer, posed.operator, posed.dtype, posed.layout, threads=posed.threads)
    right = f"Right in all {verdict.passed:,} cases." if verdict.ok else "It must be right first."
    result = Grade(kernel.name, [(verdict.ok, right)], verdict, tiers=dict(zip(MEDALS, tiers, strict=False)))
    if verdict.ok and (vectorised or needs):
        result.findings += _read_loop(kernel, posed.operator, case, vectorised, needs or {})
    if verdict.ok:
        _run(result, kernel, rival, posed)
    return result


def _by_test(answer: Any, test: Callable[[Any], Any]) -> Grade:
    try:
        returned = test(answer)
    except AssertionError as failure:
        finding = False, str(failure).strip() or explain(failure)
    except Exception as error:
        finding = False, explain(error)
    else:
        if returned is not None:  # `return answer() == 1` would otherwise pass every answer
            raise TypeError(f"a test must assert and return nothing, but this one returned {returned!r}")
        finding = True, "Right in every case of its test."
    return Grade(getattr(answer, "__name__", "answer"), [finding])


def _read_loop(
    kernel: Kernel, operator: Operator, case: Mapping[str, Any], vectorised: bool, needs: Needs
) -> list[tuple[bool, str]]:
    try:
        listing = perflab.assembly(kernel, operator, **case)
    except ValueError as error:
        return [(False, f"It must be a Numba function whose loop can be read.\n({error})")]
    findings = []
    if vectorised and listing.summary.vectorised:
        findings.append((True, f"Its hot loop is vectorised, in {listing.summary.register_bits}-bit registers."))
    elif vectorised:
        findings.append((False, "\n".join(["Its hot loop must be vectorised.", *listing.reasons])))
    for need, test in needs.items():
        findings.append((True, need) if test(listing) else (False, f"{need}\n{listing.counts}"))
    return findings


def _run(result: Grade, kernel: Kernel, rival: Kernel | None, case: Case) -> None:
    """The exercise's own case, which `check` may not have posed; and the race, if there is a rival."""
    kernels = {"answer": kernel} | ({"baseline": rival} if rival else {})
    results = perflab.run(case, kernels, budget=BUDGET, progress=False)
    if results.stopped:
        raise KeyboardInterrupt
    own, other = results.rows[0], results.rows[-1]
    if own.status not in TIMED:
        result.findings.append((False, f"On {case}: {own.status}: {own.message}"))
        return
    if not rival:
        return
    if other.status not in TIMED:
        raise ValueError(f"the baseline {rival.name} has no time on {case}: {other.status}: {other.message}")
    result.baseline, result.speedup = rival.name, float(results.ratios("baseline").speedup[0])
    times = f"{words.duration(own.seconds)} against {words.duration(other.seconds)} on {case}."
    claim = f"{result.speedup:.3g}x the speed of" if isfinite(result.speedup) else "Too quick to compare with"
    could_gain = result.ok and result.tier != "gold" and (own.noisy or other.noisy)
    result.speed = f"{claim} {rival.name}: {times}" + " The machine was noisy; try again." * could_gain


def marks(notebook: str | PathLike[str] | nbformat.NotebookNode) -> pd.DataFrame:
    """Every grade that an executed notebook shows, in order."""
    node = notebook if isinstance(notebook, nbformat.NotebookNode) else nbformat.read(notebook, as_version=4)
    shown = (output.get("metadata", {}) for cell in node.cells for output in cell.get("outputs", []))
    return pd.DataFrame(
        [each[RECORD] for each in shown if RECORD in each], columns=["exercise", "ok", "tier", "speedup", "baseline"]
    )
