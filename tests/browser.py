"""A real browser, which may reach nothing but files."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def browsing(path, **options):
    """Yield the page. It fails if the page raises, breaks its own policy, or asks the network for anything."""
    if not (browser := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=browser).new_page(offline=True, **options), []
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
        page.set_default_timeout(60_000)
        page.goto(path.as_uri())
        yield page
        assert not faults


def wait_until(page, condition):
    """Playwright's own wait runs `eval`, which the pages forbid."""
    for _ in range(1200):
        if page.evaluate(condition):
            return
        page.wait_for_timeout(50)
    raise AssertionError(f"never true: {condition}")
