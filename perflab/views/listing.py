"""`assembly`: a kernel's hot loop beside its source."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import zip_longest
from typing import Any

import numpy as np
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from perflab.bench.hot_loop import Strided, profile_call, profile_kernel
from perflab.cases.sweeps import make_case
from perflab.model import Kernel, Operator
from perflab.operators import find
from perflab.results.words import counted
from perflab.runner.selection import choose_kernels, labelled
from perflab.simd.instructions import Summary
from perflab.simd.profile import HotLoop
from perflab.worker import client

# Mid-tones, legible on light and dark themes alike.
STYLE = """<style>
.perflab-code .k, .perflab-code .ow, .perflab-code .nf {color:#2b87c8; font-weight:600}
.perflab-code .nv, .perflab-code .nb {color:#009e73}
.perflab-code .mi, .perflab-code .mf, .perflab-code .no, .perflab-code .nd, .perflab-code .nl {color:#c9700a}
.perflab-code .c1, .perflab-code .sd, .perflab-code .s2, .perflab-code .s1 {color:#8a8a8a; font-style:normal}
</style>"""


def assembly(
    kernel: Any,
    operator: str | Operator | None = None,
    dtype: str | None = None,
    layout: str | None = None,
    shape: Any = None,
    *,
    args: Sequence[Any] | None = None,
    isolate: bool = True,
    timeout: float = 60.0,
    **params: Any,
) -> Any:
    """Run a Numba kernel once on a case, and show the loop that did the most work.

    Gives a `Listing`, or for a list or dict of kernels their listings `SideBySide`. With `args` in place of an
    operator, the kernel is any Numba function.
    """
    several = isinstance(kernel, list | tuple | dict)
    given = kernel if several else [kernel]
    if (operator is None) == (args is None):
        raise ValueError("give either the kernel's operator, such as 'relu', or args=(...) to call it with")
    tasks: list[tuple[Any, ...]]
    if operator is None:
        kernels, subject = [Kernel.of(each, label) for label, each in labelled(given)], "the given arguments"
        sent = tuple(
            Strided(a) if isolate and isinstance(a, np.ndarray) and not a.flags.forc else a for a in args or ()
        )
        tasks = [(profile_call, each.sources[0], sent) for each in kernels]
    else:
        case = make_case(find(operator), dtype=dtype, layout=layout, shape=shape, **params)
        kernels, subject = choose_kernels(case.operator, given), str(case)
        tasks = [(profile_kernel, each, case) for each in kernels]
    listings = SideBySide()
    for each, task in zip(kernels, tasks, strict=True):
        try:
            (found,) = client.stream(*task, isolate=isolate, timeout=timeout)
        except client.Died as died:
            found = f"{died.status}: {died}"
        if isinstance(found, str):
            raise ValueError(f"no assembly for {each.name} on {subject}: {found}")
        listings.append(Listing(each.name, subject, "\n\n".join(sources(each.sources)), found))
    return listings if several else listings[0]


def sources(functions: Sequence[Callable[..., Any]]) -> Iterator[str]:
    for function in functions:
        try:
            yield textwrap.dedent(inspect.getsource(getattr(function, "py_func", function))).rstrip()
        except (OSError, TypeError):
            yield f"# The source of {getattr(function, '__name__', 'this function')} is not available."


@dataclass(frozen=True, repr=False)
class Listing:
    kernel: str
    case: str
    source: str
    loop: HotLoop

    @property
    def summary(self) -> Summary:
        return self.loop.summary

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.loop.reasons

    @property
    def text(self) -> str:
        return self.loop.text

    @property
    def headline(self) -> str:
        width = f"vectorised, {self.summary.register_bits}-bit registers"
        return f"{self.kernel}: {width if self.summary.vectorised else 'not vectorised'}"

    @property
    def counts(self) -> str:
        summary = self.summary
        numbers = (summary.instructions, summary.loads, summary.stores, summary.multiply_adds, summary.spills)
        nouns = ("instruction", "load", "store", "multiply-add", "spill")
        each = ", ".join(map(counted, numbers, nouns))
        return f"Each turn: {each}. This loop is {self.loop.share:.0%} of the instructions run on {self.case}."

    def lines(self, width: int) -> list[str]:
        prose = [line for text in (self.headline, self.counts, *self.reasons) for line in textwrap.wrap(text, width)]
        return [*prose, "", *self.text.splitlines(), "", *self.source.splitlines()]

    def __repr__(self) -> str:
        return "\n".join(self.lines(100))

    def html_parts(self) -> tuple[str, str, str]:
        reasons = "".join(f"<li>{escape(reason)}</li>" for reason in self.reasons)
        head = f"<b>{escape(self.headline)}</b><br>{escape(self.counts)}" + f"<ul>{reasons}</ul>" * bool(reasons)
        return head, code(self.text, "gas"), code(self.source, "python")

    def _repr_html_(self) -> str:
        head, loop, source = self.html_parts()
        return f"{STYLE}<div>{head}</div>{grid([source, loop], 2)}"


class SideBySide(list[Listing]):
    def __repr__(self) -> str:
        columns = [listing.lines(60) for listing in self]
        widths = [max(map(len, column)) for column in columns]
        rows = zip_longest(*columns, fillvalue="")
        return "\n".join(" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        heads, loops, sources = zip(*(listing.html_parts() for listing in self), strict=True)
        shown = sources[:1] if len(set(sources)) == 1 else sources  # `scalar` and `auto` share theirs
        return STYLE + grid([*heads, *loops], len(self)) + grid(shown, len(shown))


def code(text: str, language: str) -> str:
    # Inline, or JupyterLab's own rules for `pre` win and break lines in the middle of a word.
    style = "margin:0;padding:.5em;max-height:40em;overflow:auto;white-space:pre;font-size:12px;line-height:1.35"
    coloured = highlight(text, get_lexer_by_name(language), HtmlFormatter(nowrap=True))
    return f'<pre style="{style};background-color:rgba(128,128,128,.08)">{coloured}</pre>'


def grid(cells: Sequence[str], columns: int) -> str:
    style = f"display:grid;grid-template-columns:repeat({columns},minmax(0,1fr));gap:.6em 1em;margin-top:.5em"
    return f'<div class="perflab-code" style="{style}">{"".join(f"<div>{cell}</div>" for cell in cells)}</div>'
