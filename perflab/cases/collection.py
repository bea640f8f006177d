"""A named list of cases, which may be the layers of a network."""

from dataclasses import dataclass, field

from perflab.model import Case


@dataclass
class Workload:
    name: str
    description: str = ""
    cases: list[Case] = field(default_factory=list, repr=False)
    network: bool = False
    kernels: list[str] = field(default_factory=list)  # empty for each operator's default kernels
    left_out: list[str] = field(default_factory=list)  # what the source holds that has no exact counterpart here
    useful_ops: dict[int, int] = field(default_factory=dict, repr=False)  # by index, for padded cases

    def passes(self) -> list[list[int]]:
        """The indices of the cases that are timed together, in order. Outside a network each case stands alone."""
        if not self.network:
            return [[index] for index in range(len(self.cases))]
        groups: dict[tuple[object, ...], list[int]] = {}
        for index, case in enumerate(self.cases):
            groups.setdefault(pass_of(case), []).append(index)
        return list(groups.values())


def pass_of(case: Case) -> tuple[object, ...]:
    return case.operator.name, case.dtype, case.threads, case.cache, case.misalign
