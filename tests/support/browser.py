"""Chromium fixtures, and assertions about a rendered page."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.common import REPOSITORY_ROOT

AXE_SCRIPT_PATH = REPOSITORY_ROOT / "node_modules/axe-core/axe.min.js"
AXE_RULE_TAGS = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]
DESKTOP_VIEWPORT = {"width": 1100, "height": 800}
PHONE_VIEWPORT = {"width": 320, "height": 568}
RUN_AXE = "tags => axe.run({runOnly: tags, resultTypes: ['violations'], preload: false})"
IS_UNOBSCURED = """selector => {
    const element = document.querySelector(selector);
    const box = element?.getBoundingClientRect();
    const isTopmostAt = y => element.contains(document.elementFromPoint(box.left + 9, y));
    return box && [box.top + 2, box.bottom - 2].every(isTopmostAt);
}"""


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium")
    if executable_path is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def page(browser):
    """Open a page that must raise no JavaScript error and make no network request."""
    errors = []
    request_urls = []
    with browser.new_context(viewport=DESKTOP_VIEWPORT) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request_urls.append(request.url))
        yield page
    assert errors == []
    assert all(url.startswith(("file:", "data:")) for url in request_urls)


def open_file(page, path):
    page.goto(Path(path).absolute().as_uri())


def wait_until_unobscured(page, selector):
    """Fail unless the top and bottom of the element at `selector` come into the viewport, with nothing over them."""
    page.wait_for_function(IS_UNOBSCURED, arg=selector, timeout=10_000)


def assert_accessible(page):
    """Require no axe-core violation and no horizontal scrolling, at phone and desktop sizes."""
    if not AXE_SCRIPT_PATH.exists():
        pytest.skip("needs axe-core: run `npm ci`")
    page.evaluate(AXE_SCRIPT_PATH.read_text())
    for viewport in (PHONE_VIEWPORT, DESKTOP_VIEWPORT):
        page.set_viewport_size(viewport)
        audit = page.evaluate(RUN_AXE, AXE_RULE_TAGS)
        assert [(rule["id"], rule["nodes"][0]["html"]) for rule in audit["violations"]] == []
        assert audit["passes"]
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
