"""Take the README's picture of the explorer, from a real run in JupyterLab.

Run from the top of the checkout, on an idle machine with the peers installed:
python -m tests.benchmarks.explorer_screenshot docs/explorer.png
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from tests.browser.jupyter_lab import Lab, serve

CHOICES = """
    "relu", dtype=["f32", "f16"], first=1000, last="2e7", points=10,
    kernels=["scalar", "tuned", "numpy", "torch", "litert"],
"""

if __name__ == "__main__":
    with TemporaryDirectory() as folder, serve(Path(folder)) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        lab = Lab(browser.new_page(viewport={"width": 1560, "height": 1000}, device_scale_factor=1.5), address)
        lab.execute(f"import perflab\nperflab.machine(refresh=True)\nperflab.explore({CHOICES})")
        lab.chip("kernels", "tuned").wait_for()
        lab.run()
        lab.page.mouse.move(0, 0)
        lab.page.wait_for_timeout(1500)
        lab.explorer.screenshot(path=sys.argv[1])
