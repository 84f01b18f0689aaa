import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Chromium is not on PATH, so the page was not tested in a browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if the page logs anything or asks for anything but a page."""
    tab = browser.new_page(viewport={"width": 1200, "height": 1000}, offline=True)
    tab.set_default_timeout(20_000)
    faults = []

    def check(request):
        is_local_page = request.url.startswith("file:") and request.is_navigation_request()
        if not is_local_page and not request.url.startswith("data:"):
            faults.append(request.url)

    tab.on("request", check)
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("pageerror", faults.append)

    def visit(path):
        tab.goto(path.as_uri())
        tab.wait_for_selector("[aria-busy=true]", state="detached")
        return tab

    yield visit
    tab.close()
    assert faults == []
