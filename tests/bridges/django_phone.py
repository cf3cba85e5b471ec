"""Chromium at a phone's size. SCREENSHOTS=FOLDER keeps a picture of each page."""

import itertools
import os
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.shop import OTHER_PASSWORD, program

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_pictures = itertools.count(1)


class Phone:
    def __init__(self, page, pair):
        self.page, self.pair = page, pair

    @classmethod
    @contextmanager
    def opened(cls, pair):
        chromium = program("chromium")
        with sync_playwright() as run, closing(run.chromium.launch(executable_path=chromium, args=OFFLINE)) as browser:
            yield cls(browser.new_page(viewport={"width": 360, "height": 640}, is_mobile=True, locale="en-GB"), pair)

    def open(self, path):
        self.page.goto(self.pair.site.origin + path)

    def click(self, role, name, **fields):
        self._press(self.page.get_by_role(role, name=name), fields)

    def submit(self, **fields):
        """The first form of one of Shopdoor's pages."""
        self._press(self.page.locator("form button:not([type=button])"), fields)

    def _press(self, control, fields):
        for field, value in fields.items():
            self.page.locator(f"input[name='{field}']").fill(value)
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"django-{os.getpid()}-{next(_pictures):02}.png"), full_page=True)
        with self.page.expect_navigation():
            control.first.click()

    def choose_password(self, email):
        self.submit(code=self.pair.link_mail(email).code)
        self.submit(password=OTHER_PASSWORD)

    def shows(self, *texts):
        for text in texts:
            expect(self.page.locator("body")).to_contain_text(text)
