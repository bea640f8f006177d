"""The notebooks that ship with perflab: copying them out, opening them in JupyterLab, and running one headless."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import papermill
import zmq
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager

from perflab.storage import shipped

NOTEBOOKS = shipped("notebooks")


class OwnInterpreter(KernelSpecManager):
    """Offers this interpreter alone: an installed `python3` kernelspec would silently select another."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, kernel_dirs=[])


class OwnKernelManager(AsyncKernelManager):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, kernel_spec_manager=OwnInterpreter())
        self.transport_encryption = "auto" if zmq.has("curve") else "disabled"


def copy_notebooks(folder: Path) -> list[Path]:
    """Copy what `folder` lacks. Returns the files that it has in another version, which stay as they are."""
    kept = []
    for source in sorted(NOTEBOOKS.rglob("*")):
        relative = source.relative_to(NOTEBOOKS)
        if source.is_dir() or any(part.startswith((".", "__")) for part in relative.parts):
            continue
        target = folder / relative
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)  # not its mode: the install may be read-only
        elif target.read_bytes() != source.read_bytes():
            kept.append(target)
    return kept


def open_lab(folder: Path, options: Sequence[str]) -> None:
    """Serve `folder` until Ctrl-C, on loopback and with JupyterLab's own token."""
    from jupyterlab.labapp import LabApp

    LabApp.launch_instance(
        [
            "--ServerApp.ip=127.0.0.1",
            "--ServerApp.allow_root=True",  # the only user in most containers; the token still guards the server
            f"--ServerApp.root_dir={folder.resolve()}",
            f"--ServerApp.kernel_spec_manager_class={__name__}.OwnInterpreter",
            "--LabApp.default_url=/lab/tree/explorer.ipynb",
            *options,
        ]
    )


def execute(
    notebook: Any,
    parameters: Mapping[str, Any] | None = None,
    cwd: Path | None = None,
    progress: bool = False,
    timeout: int | None = None,
) -> Any:
    """Run a notebook (a path or a `NotebookNode`) with papermill on this interpreter, and return it executed.

    A failing cell raises `papermill.PapermillExecutionError`. `timeout` is in seconds, for each cell.
    """
    return papermill.execute_notebook(
        notebook,
        None,
        parameters=dict(parameters or {}),
        kernel_name="python3",
        language="python",
        kernel_manager_class=OwnKernelManager,
        cwd=cwd,
        progress_bar=progress,
        execution_timeout=timeout,
    )
