"""The paired gate's findings, for a terminal and as Markdown for a pull request."""

import re

from perflab.results.paired import FAILING, PASSING, TAIL, PairedGate
from perflab.views.comparisons import change_lines, gate_text
from perflab.views.terminal import columns, listing, paragraphs, printable

HEADINGS = {"case": "Benchmark", "before": "Before", "after": "After", "ratio": "Ratio"}
HEADINGS |= {"interval": f"{1 - 2 * TAIL:.0%} interval", "verdict": "Verdict"}


def paired_gate_text(gate: PairedGate) -> str:
    return paragraphs(
        f"The working tree against {gate.against}:",
        columns(change_lines(gate.table)),
        listing("Notes:", gate.notes),
        gate_text(gate),
    )


def code(text: str) -> str:
    """A code span, in which neither markup nor a mention of a person or an issue takes effect."""
    text = " ".join(printable(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def table_row(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def summary(gate: PairedGate) -> str:
    """The verdict and its reasons, then a table with the failures first."""
    lines = sorted(
        change_lines(gate.table), key=lambda line: (line["verdict"] not in FAILING, line["verdict"] in PASSING)
    )
    table = [table_row(list(HEADINGS.values())), "| --- | ---: | ---: | ---: | ---: | --- |"]
    for line in lines:
        verdict = line["verdict"] if line["verdict"] in PASSING else f"**{line['verdict']}**"
        cells = line | {"case": code(line["case"]), "verdict": verdict}
        table.append(table_row([cells[name] for name in HEADINGS]))
    notes = [f"- {code(reason)}" for reason in gate.reasons]
    notes += [f"- Note: {code(note)}" for note in gate.notes]
    method = (
        f"A ratio is the time after over the time before, at {code(gate.against)}. "
        "perflab timed both revisions in alternation, in fresh processes."
    )
    return "\n\n".join(filter(None, [f"### {gate.verdict}", "\n".join(notes), "\n".join(table), method])) + "\n"
