"""How soon the explorer answers, from the click to the pixels, in real JupyterLab.

Run from the top of the checkout: python -m tests.benchmarks.explorer_latency [--cold]
"""

import os
import shutil
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from playwright.sync_api import sync_playwright

from tests.browser.jupyter_lab import Lab, serve

# Timed inside the page, since Playwright itself looks only every so often.
CLICK_AND_WATCH = """([button, awaited]) => new Promise((resolve) => {
  const start = performance.now(), seen = awaited.map(() => null), gone = awaited.map(() => false);
  const shows = ([selector, text]) => {
    const found = document.querySelector(selector);
    return found?.checkVisibility() && found.textContent.includes(text);
  };
  const observer = new MutationObserver(() => {
    awaited.forEach((each, i) => {
      if (!shows(each)) gone[i] = true;
      else if (gone[i]) seen[i] ??= (performance.now() - start) / 1000;
    });
    if (seen.every(Boolean)) { observer.disconnect(); resolve(seen); }
  });
  awaited.forEach((each, i) => { gone[i] = !shows(each); });
  observer.observe(document.body, {subtree: true, childList: true, characterData: true, attributeFilter: ["style"]});
  [...document.querySelectorAll(".perflab-toolbar button")].find((each) => each.textContent.includes(button)).click();
})"""
POINT = [".perflab-chart .mark-symbol.role-mark path", ""]


def main(cold):
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        if cold:
            os.environ["PERFLAB_CACHE"] = str(Path(folder, "cache"))
        with serve(Path(folder)) as address:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            lab = Lab(page, address)
            began = perf_counter()
            lab.open()
            print(f"opening the explorer: {perf_counter() - began:.1f} s")
            for press in range(1, 2 if cold else 4):
                first, whole = page.evaluate(CLICK_AND_WATCH, ["Run", [POINT, [".perflab-status", "Done in"]]])
                print(f"press {press}: first point {first:.2f} s, whole sweep {whole:.2f} s")
                page.wait_for_timeout(1000)
            stops = []
            for pause in () if cold else (300, 500, 700):
                page.evaluate(CLICK_AND_WATCH, ["Run", [POINT]])
                page.wait_for_timeout(pause)
                stops += page.evaluate(CLICK_AND_WATCH, ["Stop", [[".perflab-status", "Stopped after"]]])
                page.wait_for_timeout(2000)
            if stops:
                print(f"Stop: median {median(stops):.2f} s, worst {max(stops):.2f} s")


if __name__ == "__main__":
    main("--cold" in sys.argv)
