"""Real Chromium, and tabs that remember all that they complain of."""

import contextlib
from collections.abc import Iterator
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import Browser, Locator, expect, sync_playwright

from tests.rigs.tools import need

PHONE = {"viewport": {"width": 390, "height": 740}, "has_touch": True, "is_mobile": True}

_PATIENCE_MS = 60_000
_REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (e) => console.error(`CSP: ${e.violatedDirective}`))"


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    """It runs an event loop in this thread, so it must end with its module, before any async test begins."""
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        # With no GPU, Debian's Chromium would emulate one, at several times the cost of plain drawing.
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=["--disable-gpu"])
        with contextlib.closing(browser):
            yield browser


def retype(field: Locator, text: str) -> None:
    """Key by key, as people type. Playwright's `fill` would not notice a field that loses the focus after one key."""
    field.press("Control+a")
    field.press("Backspace")
    field.page.keyboard.type(text)


class Tab:
    """Closing it fails if anything was thrown, or logged as a warning or an error, that was not `excused`."""

    def __init__(self, browser: Browser, url: str, **options) -> None:
        self.url = url
        self.excused: list[str] = []
        self.complaints: list[str] = []
        self.page = browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options).new_page()
        self.page.set_default_timeout(_PATIENCE_MS)
        self.page.add_init_script(_REPORT_VIOLATIONS)
        self.page.on("pageerror", lambda error: self.complaints.append(error.stack or error.message))
        self.page.on("console", lambda line: line.type in ("warning", "error") and self.complaints.append(line.text))

    def close(self) -> None:
        self.page.context.close()
        unexcused = [text for text in self.complaints if not any(excuse in text for excuse in self.excused)]
        assert not unexcused, unexcused

    def go(self, fragment: str) -> None:
        self.page.goto(f"{self.url}/#{fragment}")

    def place(self) -> dict[str, str]:
        """The parameters in the address bar."""
        return dict(parse_qsl(urlsplit(self.page.evaluate("location.href")).fragment))

    def panel(self, name: str) -> Locator:
        return self.page.get_by_role("region", name=name, exact=True)

    def button(self, name: str) -> Locator:
        """In the dialog, if one is open."""
        dialog = self.page.get_by_role("dialog")
        return (dialog if dialog.count() else self.page).get_by_role("button", name=name, exact=True)

    def tab_to(self, target: Locator, most: int = 40) -> None:
        """Press Tab until it has the focus."""
        expect(target).to_be_visible()
        for _ in range(most):
            self.page.keyboard.press("Tab")
            if target.evaluate("(it) => it === document.activeElement"):
                return
        raise AssertionError(f"{target} is more than {most} Tab stops away")

    def settle(self) -> None:
        """Wait until every panel has its data."""
        expect(self.page.locator("h1")).to_be_visible()
        expect(self.page.locator(".loading")).to_have_count(0)

    def overflow(self) -> int:
        """By how many pixels the page can scroll sideways."""
        return self.page.evaluate("document.documentElement.scrollWidth") - self.page.viewport_size["width"]

    def colours_under_cursor(self) -> list[tuple[int, ...]]:
        """The pixels of the map's cell that the cursor is on, without its rounded edge."""
        pixels = self.page.evaluate(
            """() => {
                const {offsetLeft: x, offsetTop: y, offsetWidth: size} = document.querySelector('.map-cursor');
                const copy = new OffscreenCanvas(size - 2, size - 2).getContext('2d');
                copy.drawImage(document.querySelector('.map canvas'), -x - 1, -y - 1);
                return [...copy.getImageData(0, 0, size - 2, size - 2).data];
            }"""
        )
        return [tuple(pixels[start : start + 4]) for start in range(0, len(pixels), 4)]
