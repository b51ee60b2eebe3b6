"""Headless Chromium that reaches loopback alone."""

from contextlib import contextmanager
from ctypes.util import find_library

from playwright.sync_api import sync_playwright

from tests.harness import TOKEN, need, program

OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def chromium():
    path = program("chromium", "chromium")
    need(find_library("atomic"), "the Debian package libatomic1, for Playwright")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        yield browser
        browser.close()


def address(site):
    return f"http://127.0.0.1:{site.port('http')}"


def sign_in(page, site, name="Lin"):
    page.goto(address(site))
    page.fill("[name=name]", name)
    page.fill("[name=token]", TOKEN)
    with page.expect_navigation():
        page.keyboard.press("Enter")
