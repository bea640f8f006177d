"""Results and the catalogue as plain text."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from math import isfinite
from operator import attrgetter

from perflab.bench.row import FAILED, Row
from perflab.results import Results, words
from perflab.results.ratios import Speedup, against, net_times, speedups
from perflab.results.table import grouped, is_timed, pass_of, record

WIDTH = 110
MAX_NOTES = 20
CHECK = {"ok": "PASS", "inexact": "PASS~", "skipped": "skip", **dict.fromkeys(FAILED, "FAIL")}
LEFT_ALIGNED = {
    "case",
    "layer",
    "kernel",
    "check",
    "bound",
    "against",
    "verdict",
    "operator",
    "dtypes",
    "layouts",
    "shape",
    "kernels",
    "workload",
    "description",
}


def printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def columns(lines: Sequence[dict[str, str]]) -> str:
    """Aligned under their headings. A column with nothing in it is left out."""
    names = dict.fromkeys(name for line in lines for name in line)
    widths = {name: max(len(line.get(name, "")) for line in lines) for name in names}
    widths = {name: max(width, len(name)) for name, width in widths.items() if width}

    def aligned(line: dict[str, str]) -> str:
        cells = (
            f"{line.get(name, ''):{'<' if name in LEFT_ALIGNED else '>'}{width}}" for name, width in widths.items()
        )
        return "  ".join(cells).rstrip()

    return "\n".join(map(aligned, [{name: name for name in widths}, *lines])) if lines else ""


def paragraphs(*parts: str) -> str:
    return printable("\n\n".join(filter(None, parts)))


def listing(title: str, lines: Sequence[str]) -> str:
    return (
        "\n".join([title, *(textwrap.indent(line, "  ") for line in words.first_few(lines, MAX_NOTES))])
        if lines
        else ""
    )


def row_line(found: Speedup, net: float, case: str) -> dict[str, str]:
    row, rates = found.row, record(found.row)
    spread = (row.seconds_high - row.seconds_low) / 2 / row.seconds if is_timed(row) else float("nan")
    return {
        "case": case,
        "kernel": row.kernel,
        "check": CHECK[row.status],
        "time": words.duration(row.seconds),
        "less call": words.duration(net),
        "+-": f"{spread:.1%}{'!' * row.noisy}" if isfinite(spread) else "",
        "elements/s": "" if row.network else words.rate(rates["items_per_second"], "").removesuffix("/s").strip(),
        "bytes/s": words.rate(rates["bytes_per_second"], "B"),
        "ops/s": "" if row.ops == row.items else words.rate(rates["ops_per_second"], "OP"),
        "useful": words.rate(rates["useful_ops_per_second"], "OP") if 0 < row.useful_ops < row.ops else "",
        "limit": words.percent(rates["limit_fraction"]),
        "bound": rates["bound"] if is_timed(row) else "",
        "speed-up": words.times(found.value) if against(found) else "",
        "against": against(found),
    }


def row_table(rows: Sequence[Row], paired: bool) -> str:
    """Under a heading of what all its cases share."""
    shared = words.shared_words(rows)
    lines, previous = [], None
    ratios = speedups(rows, paired=paired)
    for found, net in zip(ratios, net_times(ratios), strict=True):
        case = words.case_text(found.row, without=shared) if found.row.point != previous else ""
        lines.append(row_line(found, net, case))
        previous = found.row.point
    return "\n".join(filter(None, [" ".join(shared), columns(lines)]))


def layer_table(layers: Sequence[Row]) -> str:
    """A line for each layer and a column for each kernel."""
    shared = words.shared_words(layers)
    lines = []
    for rivals in grouped(layers, attrgetter("point")).values():
        repeats = f" ({rivals[0].count} times)" if rivals[0].count > 1 else ""
        cells = {f"{row.kernel} ": words.duration(row.seconds) or CHECK[row.status] for row in rivals}
        lines.append({"layer": words.case_text(rivals[0], without=shared) + repeats, **cells})
    return f"{' '.join(shared)}\n{columns(lines)}"


def notes(rows: Sequence[Row]) -> list[str]:
    lines = []
    for (kernel, status), group in grouped(
        (row for row in rows if row.status in ("skipped", "inexact")), attrgetter("kernel", "status")
    ).items():
        what = "inexact (PASS~)" if status == "inexact" else status
        lines.append(f"{kernel} is {what} in {words.counted(len(group), 'case')}: {group[0].message}")
    lines += [
        f"{kernel} runs a stand-in: {label}"
        for kernel, label in dict.fromkeys((row.kernel, row.stand_in) for row in rows)
        if label
    ]
    return lines + ["! marks a noisy time"] * any(row.noisy and not row.network for row in rows)


def results_text(results: Results) -> str:
    """Details first and the verdict last, where a terminal leaves it in view."""
    facts = words.machine_facts(results.context)
    alone = grouped((row for row in results.rows if not row.network), attrgetter("operator", "dtype"))
    layers = grouped((row for row in results.rows if row.network), pass_of)
    statuses = ", ".join(f"{count:,} {status}" for status, count in Counter(row.status for row in results.rows).items())
    failures = [words.failure_text(row) for row in results.failures]
    outcome = "STOPPED" if results.ok and results.stopped else "PASS" if results.ok and results.timed else "FAIL"
    return paragraphs(
        "; ".join(f"{name}: {facts[name]}" for name in ("CPU", "Clock", "BLAS") if name in facts),
        *(row_table(rows, results.paired) for rows in alone.values()),
        *map(layer_table, layers.values()),
        "Whole passes: " + row_table(results.pass_rows, results.paired) if layers else "",
        listing("Left out of the workload:", results.context.get("left_out", [])),
        listing("Notes:", notes(results.rows)),
        listing("Failures:", failures),
        textwrap.fill(results.verdict, WIDTH),
        f"{outcome} ({statuses or 'no rows'})",
    )


def catalogue() -> str:
    from perflab.cases import builtin_workloads, workload
    from perflab.operators import OPERATORS
    from perflab.runner.selection import is_installed

    operators, absent = [], set()
    for operator in OPERATORS.values():
        missing = {kernel.name for kernel in operator.kernels if not is_installed(kernel)}
        absent |= missing
        names = [
            kernel.name if kernel.default else f"[{kernel.name}]"
            for kernel in operator.kernels
            if kernel.name not in missing
        ]
        operators.append(
            {
                "operator": operator.name,
                "dtypes": " ".join(operator.dtypes),
                "layouts": " ".join(operator.layouts),
                "shape": ",".join(operator.axes),
                "kernels": " ".join(names),
            }
        )
    optional = any("[" in line["kernels"] for line in operators)
    workloads = [
        {"workload": name, "cases": f"{len(found.cases):,}", "description": found.description}
        for name in builtin_workloads()
        for found in [workload(name)]
    ]
    remarks = ["A kernel in brackets runs only when it is named."] * optional
    remarks += [f"Not installed: {', '.join(sorted(absent))}."] * bool(absent)
    return paragraphs(columns(operators), " ".join(remarks), columns(workloads))
