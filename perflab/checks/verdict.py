"""What `check` found, as data, as text and as a notebook shows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape

import numpy as np

from perflab.checks.checker import FIRST_CALL_ONLY
from perflab.checks.conformance import Failure, Finished
from perflab.checks.diagnosis import IMPRECISE, MISSING_TERM, TAIL, TRUNCATED, UNEXPLAINED, UNWRITTEN
from perflab.checks.guards import ALIGNED
from perflab.checks.outcome import error_text
from perflab.checks.picture import Picture
from perflab.checks.values import LARGE, RANDOM, UNUSUAL

TELLING = (FIRST_CALL_ONLY, "out-of-bounds read")  # one sighting settles it


@dataclass(frozen=True, repr=False)
class Verdict:
    kernel: str
    subject: str
    failures: list[Failure]
    passed: int
    skipped: dict[str, int]  # by reason
    inexact: int
    max_error: float  # among the cases that passed, but for those whose values were made large
    max_ulps: float
    worst_inexact: Finished | None
    guard_pages: bool
    seconds: float

    @staticmethod
    def of(kernel: str, subject: str, events: Sequence[Finished | Failure], guarded: bool, seconds: float) -> Verdict:
        finished = [event for event in events if isinstance(event, Finished)]
        passed = [each for each in finished if each.status in ("ok", "inexact")]
        skipped = Counter(each.message for each in finished if each.status == "skipped")
        failures = distinct_faults([event for event in events if isinstance(event, Failure)])
        inexact = [each for each in passed if each.status == "inexact"]
        if len(inexact) > len(passed) / 10:  # then the same rounding has run on, in a longer sum
            kind, evidence = IMPRECISE
            vague = (MISSING_TERM, UNEXPLAINED)
            failures = [
                replace(each, kind=kind, evidence=evidence) if each.kind in vague else each for each in failures
            ]
        worst = max(inexact, key=lambda each: (each.values != LARGE, each.max_error), default=None)
        max_error = max((each.max_error for each in passed if each.values != LARGE), default=0.0)
        max_ulps = float(np.fmax.reduce([np.nan, *(each.max_ulps for each in passed)]))
        counts = len(passed), dict(skipped), len(inexact)
        return Verdict(kernel, subject, failures, *counts, max_error, max_ulps, worst, guarded, seconds)

    @property
    def ok(self) -> bool:
        """Nothing failed, and something ran."""
        return not self.failures and self.passed > 0

    def __bool__(self) -> bool:
        return self.ok

    def raise_for_failures(self) -> None:
        if not self.ok:
            raise AssertionError(str(self))

    @property
    def headline(self) -> str:
        if self.failures:
            return f"{self.kernel} fails {self.subject}: {', '.join(failure.kind for failure in self.failures)}"
        if not self.passed:
            return f"{self.kernel} was not checked: it skipped every case of {self.subject}"
        inexact = f", inexact in {self.inexact:,}" if self.inexact else ""
        return (
            f"{self.kernel} passes {self.subject}: {self.passed:,} cases{inexact}, largest error {self.max_error:.2g}"
        )

    @property
    def notes(self) -> list[str]:
        notes = [f"Skipped {count:,} cases: {reason}" for reason, count in self.skipped.items()]
        if worst := self.worst_inexact:
            error = error_text(worst.max_error, worst.max_ulps)
            notes.append(f"It is right but for extra rounding, of up to {error} on {worst.case}, with {worst.values}.")
        if self.ok and not self.guard_pages:
            notes.append("Without guard pages, an out-of-bounds read shows only if it changes the result.")
        return notes

    def __repr__(self) -> str:
        lines = [self.headline]
        for failure in self.failures:
            body = [*describe(failure), *(picture.text() if (picture := picture_of(failure)) else [])]
            lines += ["", failure.kind.upper(), *(f"  {line}" for text in body for line in text.splitlines())]
        return "\n".join([*lines, *self.notes])

    def _repr_html_(self) -> str:
        colour, mark = ("#009e73", "\u2714") if self.ok else ("#d55e00", "\u2718")
        parts = [f'<div><b style="color:{colour}">{mark}</b> <b>{escape(self.headline)}</b></div>']
        for failure in self.failures:
            first, *rest = map(escape, describe(failure))
            kind = escape(failure.kind[0].upper() + failure.kind[1:])
            parts.append(f'<div style="margin-top:.6em"><b>{kind}.</b> {first}</div>')
            parts += [f'<div style="white-space:pre-wrap">{line}</div>' for line in rest]
            parts += [picture.html()] if (picture := picture_of(failure)) else []
        parts += [f'<div style="opacity:.75">{escape(note)}</div>' for note in self.notes]
        # MathJax would take a `$` in a user's text for the start of a formula.
        style = f"border-left:4px solid {colour};padding:.2em .8em;line-height:1.5"
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'


def describe(failure: Failure) -> list[str]:
    conditions = [failure.values] * (failure.values != RANDOM)
    conditions += [f"buffers {failure.placement}"] * (failure.placement != ALIGNED)
    where = f"Smallest failing case: {failure.case}" + (f", with {' and '.join(conditions)}" if conditions else "")
    elsewhere = failure.evidence and failure.pictured not in ("", failure.case)
    evidence = f"in {failure.pictured}, {failure.evidence}" if elsewhere else failure.evidence
    return [text[0].upper() + text[1:] for text in (where, failure.message, evidence) if text]


def picture_of(failure: Failure) -> Picture | None:
    return None if failure.wrong is None else Picture(failure.wrong, failure.pictured)


def distinct_faults(failures: Sequence[Failure]) -> list[Failure]:
    """One failure for each fault. Wrong values in many cases are taken to share the cause that most of them suggest."""
    values = [failure for failure in failures if failure.wrong is not None]
    values = [failure for failure in values if failure.values not in UNUSUAL] or values
    others: dict[str, Failure] = {}
    for failure in failures:
        if failure.wrong is None:
            others.setdefault(failure.kind, failure)
    if not values:
        return list(others.values())
    votes = Counter(failure.kind for failure in values)
    unwritten = [failure.wrong for failure in values if failure.kind == UNWRITTEN]
    if votes[TAIL] and all(np.all(wrong) for wrong in unwritten):  # an output shorter than one step is all tail
        votes[TAIL] += votes.pop(UNWRITTEN, 0)
    # An experiment can succeed by chance on a small case, so an explanation needs a fair share of the votes.
    likely = [kind for kind, count in votes.most_common() if kind != UNEXPLAINED and count >= len(values) / 8]
    kind = next((kind for kind in (*TELLING, *likely) if votes[kind]), UNEXPLAINED)
    examples = [failure for failure in values if failure.kind == kind] or values
    shown = max(examples, key=clarity)
    if kind == TRUNCATED and len(examples) < len(values):  # it cannot explain the larger errors
        larger = [failure for failure in values if failure.kind != kind]
        return distinct_faults(examples) + distinct_faults([*larger, *others.values()])
    merged = replace(values[0], kind=kind, evidence=shown.evidence, wrong=shown.wrong, pictured=shown.case)
    return [merged, *(failure for failure in others.values() if failure.kind != kind)]


def clarity(failure: Failure) -> tuple[bool, int]:
    """A picture tells most with both right and wrong elements, and enough of them."""
    assert failure.wrong is not None
    return not failure.wrong.all(), min(failure.wrong.size, 32)
