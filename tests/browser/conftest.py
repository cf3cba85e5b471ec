"""Chromium, over HTTPS. SCREENSHOTS=FOLDER keeps a picture of every page and mail."""

import base64
import io
import os
import re
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image, ImageDraw
from playwright.sync_api import expect, sync_playwright

from tests.support.shop import free_port, is_listening, program, wait_for

LOOKS = {
    "phone": {"viewport": {"width": 360, "height": 640}, "color_scheme": "dark"},
    "desktop": {"viewport": {"width": 1024, "height": 640}, "color_scheme": "light"},
}
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def _logo(ink):
    logo, png = Image.new("RGBA", (480, 96)), io.BytesIO()
    ImageDraw.Draw(logo).text((240, 48), "Corner Shop", ink, anchor="mm", font_size=72, stroke_width=1)
    logo.save(png, "PNG")
    return png.getvalue()


class Tab:
    def __init__(self, context, look, javascript):
        self.page, self.look, self.javascript = context.new_page(), look, javascript
        self.requested, self.complaints = [], []
        self.page.on("request", lambda request: self.requested.append(request.url))
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", self.complaints.append)

    def fill(self, **fields):
        for name, value in fields.items():
            self.page.locator(f"input[name={name}]").fill(value)

    def press(self, label, **fields):
        self.fill(**fields)
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=label, exact=True).click()

    def follow(self, label):
        with self.page.expect_navigation():
            self.page.get_by_role("link", name=label).first.click()

    def shows(self, words):
        expect(self.page.locator("body")).to_contain_text(words)
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "the page scrolls sideways"
        if not self.javascript:  # axe cannot run then
            return
        results = Axe().run(self.page)
        assert not results.violations_count, results.generate_report()
        if folder := os.environ.get("SCREENSHOTS"):
            name = "-".join([self.look, *re.findall(r"\w+", words.lower())])
            self.page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)

    def opens(self, mail, words):
        """Read the mail as webmail would, on another site, and press its button if it has one."""
        html = mail.message.get_body(["html"]).get_content()
        for image in (part for part in mail.message.walk() if part["Content-ID"] == "<logo>"):
            html = html.replace("cid:logo", f"data:image/png;base64,{base64.b64encode(image.get_content()).decode()}")
        self.page.route("https://webmail.example/", lambda route: route.fulfill(body=html, content_type="text/html"))
        self.page.goto("https://webmail.example/")
        self.shows(words)
        if "/link?t=" in mail.text:
            self.follow("")


@pytest.fixture
def settings():
    """A test replaces this to add its own."""
    return {}


@pytest.fixture
def shop(make_shop, authority, tmp_path, settings):
    port = free_port()
    origin = f"https://127.0.0.1:{port}"
    shop = make_shop(
        base_url=f"{origin}/account", shop_url=f"{origin}/", support_email="help@example.com", unknown_policy="hold"
    )
    (shop.path / "static/dark.png").write_bytes(_logo("#101828"))
    (shop.path / "static/light.png").write_bytes(_logo("white"))
    shop.configure(**settings)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "site.pem")
    options = ["--no-control-socket", "--threads", 8, "--certfile", tmp_path / "site.pem", "-b", f"127.0.0.1:{port}"]
    web = shop.start("-m", "gunicorn", *options, "app:app")
    wait_for(lambda: is_listening(port))
    yield shop
    web.terminate()
    web.wait()


@pytest.fixture(params=[(look, javascript) for look in LOOKS for javascript in (True, False)], ids=str)
def tab(request, shop):
    look, javascript = request.param
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)
        context = browser.new_context(ignore_https_errors=True, java_script_enabled=javascript, **LOOKS[look])
        tab = Tab(context, look, javascript)
        yield tab
        browser.close()
    assert all(url.startswith((shop.home.settings.base_url, "https://webmail.example/")) for url in tab.requested)
    assert not [each for each in tab.complaints if not re.search(r"status of 4\d\d", str(each))]
