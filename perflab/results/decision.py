"""A gate's answer: PASS, FAIL or INCONCLUSIVE, with its reasons."""

import re
from dataclasses import dataclass

PASS, FAIL, INCONCLUSIVE = "PASS", "FAIL", "INCONCLUSIVE"


def fraction(threshold: float | str) -> float:
    """`"5%"` or `0.05`. A bare 5 could mean either 5% or 500%, so it is refused."""
    match = re.fullmatch(r"(\d*\.?\d+)\s*(%?)", str(threshold).strip())
    if not match or (not match[2] and float(match[1]) >= 1):
        raise ValueError(
            f"a threshold is a percentage such as 5% or a fraction below 1 such as 0.05, not {threshold!r}"
        )
    return float(match[1]) / (100 if match[2] else 1)


@dataclass(frozen=True, repr=False)
class Gate:
    """`failures` are the sure regressions, and `doubts` what could not be judged. It passes only with neither."""

    threshold: float
    failures: list[str]
    doubts: list[str]

    @property
    def reasons(self) -> list[str]:
        return [*self.failures, *self.doubts]

    @property
    def ok(self) -> bool:
        return not self.reasons

    @property
    def status(self) -> str:
        return FAIL if self.failures else INCONCLUSIVE if self.doubts else PASS

    @property
    def percentage(self) -> str:
        return f"{self.threshold * 100:g}%"

    @property
    def verdict(self) -> str:
        if self.failures:
            return f"FAIL: the gate at {self.percentage} tripped."
        if self.doubts:
            return f"INCONCLUSIVE: the gate at {self.percentage} could not judge everything."
        return f"PASS: {self._assurance()}."

    def _assurance(self) -> str:
        return f"no case is surely more than {self.percentage} slower"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<{' '.join([self.verdict, '; '.join(self.reasons)]).strip()}>"
