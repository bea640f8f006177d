"""Headless Chromium with the outside world cut off, and a real JupyterLab to point it at."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
LAPTOP = {"width": 1366, "height": 768}


@pytest.fixture(scope="session")
def browser():
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        give_up(f"no browser: none of {', '.join(BROWSERS)} is on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A laptop's window. Requests that would leave this computer are refused, and fail the test."""
    context = browser.new_context(viewport=LAPTOP, permissions=["clipboard-read", "clipboard-write"])
    outside = []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    context.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), refuse)
    yield context.new_page()
    context.close()
    assert not outside, f"the page asked for {outside}"
