"""Start `perflab lab` as a user would, and work its explorer."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

PATIENCE = 120_000  # ms: a cold start compiles, perhaps beside other tests


@contextmanager
def serve(folder: Path, dark: bool = False):
    """Yield the address of the explorer's notebook. Jupyter's own state stays in `folder`."""
    state = {name: folder / ".jupyter" / name for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR")}
    settings = state["JUPYTER_CONFIG_DIR"] / "lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    (settings / "themes.jupyterlab-settings").write_text(
        json.dumps({"theme": f"JupyterLab {'Dark' if dark else 'Light'}"})
    )
    environment = os.environ | {name: str(path) for name, path in state.items()}
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    options = ["--no-browser", "--LabApp.extension_manager=readonly"]
    log = folder / ".jupyter" / "log"
    with log.open("w") as output:
        command = [sys.executable, "-m", "perflab", "lab", str(folder), *options]
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        record, deadline = (
            state["JUPYTER_RUNTIME_DIR"] / f"jpserver-{server.pid}.json",
            time.monotonic() + PATIENCE / 1000,
        )
        while "is running at" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        found = json.loads(record.read_text())
        yield f"{found['url']}lab/tree/explorer.ipynb?token={found['token']}"
    finally:
        started = psutil.Process(server.pid).children(recursive=True) if server.poll() is None else []
        server.terminate()
        server.wait(30)
        for process in psutil.wait_procs(started, timeout=3)[1]:
            process.kill()


class Lab:
    def __init__(self, page, address):
        self.page = page
        page.set_default_timeout(PATIENCE)
        page.goto(address)
        page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()
        self.explorer = page.locator(".perflab-explorer").first
        self.status = self.explorer.locator(".perflab-status")
        self.points = self.explorer.locator(".perflab-chart .mark-symbol.role-mark path")

    def execute(self, code=None):
        """Run the notebook's first code cell, with `code` in place of its own if given."""
        editor = self.page.locator(".jp-CodeCell .cm-content").first
        editor.click()
        if code:
            editor.fill(code)
        self.page.keyboard.press("Control+Enter")

    def open(self):
        self.execute()
        self.chip("kernels", "tuned").wait_for()

    def field(self, name):
        return self.explorer.locator(f".perflab-field-{name}")

    def chip(self, field, name):
        return self.field(field).get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.explorer.locator("button:visible", has_text=name).first.click()

    def type(self, field, text, position=0):
        box = self.field(field).locator("input").nth(position)
        box.fill(text)
        box.press("Enter")

    def wait_for_status(self, text):
        self.status.filter(has_text=text).wait_for()

    def run(self):
        self.press("Run")
        self.explorer.locator(".perflab-run:disabled").wait_for()
        self.wait_for_status("Done in")
