"""Headless Chromium, driven by Playwright."""

from contextlib import contextmanager

from tests.support import require_module, require_program


@contextmanager
def chromium():
    require_module("playwright")
    from playwright.sync_api import sync_playwright

    program = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def opened(browser, path, **options):
    """The page in a file. It may raise no error, and ask for nothing but itself."""
    context = browser.new_context(**{"viewport": {"width": 1400, "height": 900}, **options})
    page, trouble = context.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda asked: asked.url.startswith("file:") or trouble.append(asked.url))
    try:
        page.goto(path.as_uri())
        yield page
    finally:
        context.close()
    assert trouble == []
