"""The `perflab` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

if TYPE_CHECKING:
    from perflab.results import Results
    from perflab.results.decision import Gate

FAILED, BAD_INPUT, INCONCLUSIVE, STOPPED = 1, 2, 3, 130
FILE = click.Path(dir_okay=False, path_type=Path)


class Commands(click.Group):
    """Turns bad input into one line on stderr."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except KeyboardInterrupt:
            ctx.exit(STOPPED)
        except (ValueError, OSError, ImportError, MemoryError) as error:
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
            click.echo(f"Error: {str(cause) or type(error).__name__}", err=True)
            ctx.exit(BAD_INPUT)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="perflab")
def main() -> None:
    """Is a CPU kernel right, how fast is it, how far from the machine's limit, and why?

    Exit codes: 0 all is well, 1 a kernel or a gate failed, 2 bad input, 3 a gate could not decide, 130 stopped.
    """


def measuring_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--kernels", metavar="LIST", help="Names or FILE.py:FUNCTION, such as tuned,numpy,mine.py:my_relu."
        ),
        click.option("--threads", metavar="LIST", help="Thread counts to sweep, such as 1,2."),
        click.option("--cache", metavar="LIST", help="hot, cold or hot,cold."),
        click.option("--misalign", metavar="LIST", help="Bytes past a 64-byte boundary, such as 0,4."),
        click.option("--filter", metavar="REGEX", help="Only the cases whose name or description matches."),
        click.option(
            "--seed", type=click.IntRange(min=0), help="Of the inputs, and of a random workload's draw.  [default: 0]"
        ),
        click.option(
            "--dim", "dims", metavar="NAME=SIZE", multiple=True, help="An ONNX model's symbolic dimension; repeatable."
        ),
        click.option("--dtype", help="Of an ONNX model or a table of shapes. For an operator, a list such as f32,qs8."),
        click.option("--shape", metavar="SHAPE", multiple=True, help="An operator's, such as 64x64x512; repeatable."),
        click.option("--layout", metavar="LIST", help="An operator's, such as nn,nt."),
        click.option(
            "--param", "params", metavar="NAME=VALUE", multiple=True, help="An operator's, as window=3; repeatable."
        ),
        click.option("--repeat", type=click.IntRange(min=1), help="Pool so many runs; use 3 to gate on a shared host."),
        click.option("--quiet", "-q", is_flag=True, help="No progress bar."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def check_out(out: Path | None, suffixes: Sequence[str], inputs: Sequence[str | Path]) -> None:
    """Refuse now what would otherwise fail, or destroy an input, after minutes of measuring."""
    if out is None:
        return
    if out.suffix.lower() not in suffixes:
        raise ValueError(f"--out {out} must end in {' or '.join(suffixes)}")
    if not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise ValueError(f"--out {out}: {out.parent} is not a folder that can be written to")
    if out.exists() and any(os.path.exists(source) and out.samefile(source) for source in inputs):
        raise ValueError(f"--out {out} would overwrite an input; choose another name")


def unused(path: Path) -> Path:
    """A stopped run's rows go beside the earlier file, never over it."""
    while path.exists():
        path = path.with_suffix(f".partial{path.suffix}")
    return path


def finish(all_results: Sequence[Results]) -> NoReturn:
    if any(results.stopped for results in all_results):
        sys.exit(STOPPED)
    sys.exit(0 if all(results.ok and results.timed for results in all_results) else FAILED)


def finish_gate(decided: Gate) -> NoReturn:
    sys.exit(FAILED if decided.failures else INCONCLUSIVE if decided.doubts else 0)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, metavar="[FOLDER] [JUPYTERLAB OPTIONS]", type=click.UNPROCESSED)
def lab(arguments: tuple[str, ...]) -> None:
    """Open JupyterLab on the explorer.

    Notebooks that FOLDER (by default perflab-notebooks) lacks are copied into it; none is ever overwritten.
    Options such as --no-browser and --port=8890 go to JupyterLab.
    """
    from perflab.views.notebook_files import copy_notebooks, open_lab

    named = bool(arguments) and not arguments[0].startswith("-")
    folder = Path(arguments[0] if named else "perflab-notebooks")
    for path in copy_notebooks(folder):
        click.echo(f"Keeping your {path}; move it away to get this release's version.")
    open_lab(folder, arguments[named:])


@main.command("list")
def list_everything() -> None:
    """List the operators, their kernels, and the built-in workloads."""
    from perflab.views.terminal import catalogue

    click.echo(catalogue())


@main.command()
@click.argument("workload")
@click.option("--out", type=FILE, help="Save the results as .json, or their table as .csv.")
@measuring_options
def run(workload: str, out: Path | None, quiet: bool, **options: Any) -> None:
    """Check and time a workload.

    WORKLOAD is a workload or an operator from `perflab list`, or a .toml, .csv or .onnx file.
    """
    check_out(out, (".json", ".csv"), [workload])
    from perflab.runner.request import Request
    from perflab.views.terminal import results_text

    request = Request(**options)
    results = request.measure(request.read(workload), progress=not quiet)
    try:
        if out and results.rows:
            out = unused(out) if results.stopped else out
            results.save(out)
            click.echo(f"Saved {out}", err=True)
    finally:
        click.echo(results_text(results))
    finish([results])


@main.command()
@click.argument("workloads", metavar="WORKLOAD...", nargs=-1, required=True)
@click.option(
    "--out", type=FILE, default="report.html", show_default=True, help="A page (.html) or a notebook (.ipynb)."
)
@click.option(
    "--baseline", "baselines", type=FILE, multiple=True, help="Earlier results to compare with; one for each workload."
)
@measuring_options
def report(workloads: tuple[str, ...], out: Path, baselines: tuple[Path, ...], quiet: bool, **options: Any) -> None:
    """Write a report as one page that opens offline.

    Each WORKLOAD is as for `run`, or a saved results file (.json), which is not measured again.
    """
    check_out(out, (".html", ".ipynb"), [*workloads, *baselines])
    from perflab.runner.request import Request
    from perflab.views.report import Report
    from perflab.views.report_file import write_report
    from perflab.views.terminal import printable

    made = Report(workloads, baselines, Request(**options), progress=not quiet)
    out = unused(out) if made.stopped else out
    write_report(made, out, progress=not quiet)
    for line in made.sentences():
        click.echo(printable(line))
    click.echo(f"Wrote {out}", err=True)
    finish(made.results)


@main.command()
@click.argument("before", type=FILE)
@click.argument("after", type=FILE)
@click.option(
    "--fail-slower", metavar="5%", help="Exit with 1 if a case is surely slower by more than this, or 3 if in doubt."
)
def compare(before: Path, after: Path, fail_slower: str | None) -> None:
    """Compare two results files, case by case."""
    from perflab import results
    from perflab.views.comparisons import comparison_text, gate_text

    comparison = results.compare(before, after)
    gate = None if fail_slower is None else comparison.gate(fail_slower)
    click.echo(comparison_text(comparison))
    if gate is not None:
        click.echo(f"\n{gate_text(gate)}")
        finish_gate(gate)
    sys.exit(FAILED if comparison.failing else 0)


@main.command()
@click.argument("file", type=FILE)
@click.option("--against", metavar="REVISION", default="main", show_default=True, help="A branch, tag or commit.")
@click.option("--fail-slower", metavar="5%", default="5%", show_default=True, help="The slow-down that fails the gate.")
@click.option("--out", type=FILE, help="Write a summary for a pull request, as Markdown (.md).")
@click.option("--filter", metavar="REGEX", help="Only the benchmarks whose name matches.")
@click.option("--build", metavar="COMMAND", help="Run in the revision's copy, to compile its extensions in place.")
@click.option("--check/--no-check", default=True, help="Whether to compare the results too.  [default: check]")
@click.option("--rtol", type=float, help="How far the results may differ, relatively.")
@click.option("--atol", type=float, help="How far the results may differ, absolutely.")
@click.option("--timeout", type=float, default=60, show_default=True, help="Seconds for one call, set-up or import.")
@click.option("--budget", type=float, default=120, show_default=True, help="Seconds to spend on undecided benchmarks.")
def gate(file: Path, out: Path | None, **options: Any) -> None:
    """Check and time the working tree against a git revision.

    Each bench_* function in FILE does its set-up and returns a function and its arguments, as in
    `return mylib.solve, (a, b)`. Exit codes: 0 PASS, 1 FAIL, 2 bad input, 3 INCONCLUSIVE.
    """
    check_out(out, (".md",), [file])
    from perflab.runner import gating
    from perflab.storage import write_whole
    from perflab.views.gates import paired_gate_text

    decided = gating.gate(file, **options)
    click.echo(paired_gate_text(decided))
    if out:
        write_whole(out, decided.markdown.encode())
    finish_gate(decided)
