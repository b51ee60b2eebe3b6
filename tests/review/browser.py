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

# What a phone of this width would show wrongly.
FAULTS = """(width) => {
    const faults = [], name = (one) => one.outerHTML.slice(0, 120);
    const all = (selector) => [...document.querySelectorAll(selector)]
        .filter((one) => one.checkVisibility({ visibilityProperty: true }))
        .map((one) => [one, one.getBoundingClientRect()]);
    if (document.documentElement.scrollWidth > width) faults.push("scrolls sideways");
    const controls = `button, .button, nav a, .views a, .summary, summary, .tick, .check, select,
        input:not([type=checkbox])`;
    for (const [one, box] of all(controls)) {
        if (Math.min(box.width, box.height) < 43.9) faults.push(`small: ${name(one)}`);
        if (box.left < 0 || box.right > width) faults.push(`off the screen: ${name(one)}`);
        if (one.matches("button, .button, nav a") && one.scrollWidth > one.clientWidth + 1)
            faults.push(`clipped: ${name(one)}`);
    }
    const apart = all(`${controls}, time, #chosen`);
    apart.forEach(([one, a], at) => {
        for (const [other, b] of apart.slice(at + 1)) {
            const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
            const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
            if (across > 1 && down > 1) faults.push(`overlap: ${name(one)} ${name(other)}`);
        }
    });
    return faults;
}"""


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
