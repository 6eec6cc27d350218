import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=15_000)


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium")
    assert program, "there is no chromium on PATH: `make browser` installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails its test on any error in a script, or anything that the security policy refuses."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda each: "Security Policy" in each.text and faults.append(each.text))
    yield page
    page.close()
    assert not faults
