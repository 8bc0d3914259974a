import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import Listener
from tests.support.tools import tool

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")  # no wider: while Playwright runs, no other test can start an event loop
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"))


@pytest.fixture
def human(seat):
    return Listener(seat, "human")


@pytest.fixture
def tester(seat):
    return Listener(seat, "tester")


@pytest.fixture
def visit(browser):
    """Signs a new browser in, and opens a page. A script's error, or a breach of the policy, fails the test."""
    contexts, errors = [], []

    def visit(listener, path=None, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.goto(listener.link())
        if path:
            page.goto(listener.url + path)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert errors == []
