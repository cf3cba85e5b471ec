"""The whole journey in Chromium, over HTTPS. SCREENSHOTS=FOLDER keeps a picture of every page and mail."""

import os
import re
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, free_port, is_listening, program, wait_for

ANN, NEW = "ann@example.com", "ann@example.org"
LOOKS = {
    "phone": {"viewport": {"width": 360, "height": 640}, "color_scheme": "dark"},
    "desktop": {"viewport": {"width": 1024, "height": 640}, "color_scheme": "light"},
}
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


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
        self.page.route("https://webmail.example/", lambda route: route.fulfill(body=html, content_type="text/html"))
        self.page.goto("https://webmail.example/")
        self.shows(words)
        if "/link?t=" in mail.text:
            self.follow("")


@pytest.fixture
def shop(make_shop, authority, tmp_path):
    port = free_port()
    origin = f"https://127.0.0.1:{port}"
    shop = make_shop(
        base_url=f"{origin}/account", shop_url=f"{origin}/", support_email="help@example.com", unknown_policy="hold"
    )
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


def test_the_customers_journey(shop, server, tab):
    def newest_mail():
        shop.send()
        return server.to(ANN)[-1]

    base = shop.home.settings.base_url
    policy = tab.page.goto(f"{base}/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    tab.shows("Forgot your password?")
    tab.follow("Create an account")
    tab.shows("We will email you a link")
    tab.press("Email me a link", email="ann at example")
    tab.shows("Enter an email address like")
    tab.press("Email me a link", email="anne@example.com")
    tab.follow("Wrong address?")
    tab.press("Email me a link", email=f" {ANN} ")
    tab.press("Send it again")
    tab.shows("Check your mail")
    shop.send()
    [welcome] = server.to(ANN)
    tab.opens(welcome, "Welcome to Corner Shop")
    tab.shows("Create your password")
    tab.press("Create my account", password="password123")
    tab.shows("harder to guess")
    reveal = tab.page.get_by_role("button", name="Show password")
    assert reveal.count() == tab.javascript
    if tab.javascript:
        reveal.click()
        expect(tab.page.locator("#password")).to_have_attribute("type", "text")
    tab.press("Create my account", password=PASSWORD)
    tab.shows("You are signed in as")
    tab.press("Sign out")
    tab.page.goto(welcome.link)
    tab.shows("This link was already used")

    tab.follow("Get a new link")
    tab.page.locator("#email").fill(ANN)
    tab.shows("Enter the address of your account")
    tab.press("Email me a link")
    tab.opens(newest_mail(), "already have an account")
    tab.press("Save the new password", password=OTHER_PASSWORD)
    tab.press("Sign in", email=ANN, password=PASSWORD)
    tab.shows("is not right")
    tab.press("Sign in", password=OTHER_PASSWORD)
    tab.follow("Change password")
    tab.shows("Current password")
    tab.press("Change password", current_password=OTHER_PASSWORD, password=PASSWORD)
    tab.follow("Change email address")
    tab.shows("New email address")
    tab.press("Email me a link", email=NEW, password=PASSWORD)
    tab.opens(newest_mail(), "password was changed")
    tab.opens(server.to(NEW)[0], "The link works once")
    tab.shows("Confirm your new address")
    tab.press("Confirm the address")
    tab.shows(NEW)
    tab.opens(newest_mail(), "no longer signs in")
    tab.page.goto(f"{base}/logout-everywhere")
    tab.shows("Sign out everywhere")
    tab.page.goto(f"{base}/delete-account")
    tab.shows("Delete my account")
    tab.press("Delete my account", password=PASSWORD)
    tab.shows("Your account is deleted")
    tab.page.goto(f"{base}/nowhere")
    tab.shows("not found")


def test_the_admins_journey(shop, server, tab):
    shop.admin()
    shop.customer("bob@example.com")
    server.script.append("drop")
    shop.ask(ANN)
    shop.send()
    tab.page.goto(f"{shop.home.settings.base_url}/admin/")
    tab.shows("Admin sign-in")
    tab.press("Sign in", email=ADMIN, password=PASSWORD)
    tab.shows("Mail is flowing")
    tab.follow("Unknown")
    tab.shows("Unsettled")
    tab.press("Send the same link again")
    shop.send()
    tab.follow("Customers")
    tab.shows("Find a customer")
    tab.press("Search", email=ANN)
    tab.shows("Both copies carry the same link")
    tab.press("Disable")
    tab.shows("The account is disabled")
    tab.follow("Audit")
    tab.shows("Admin disabled the account")
    server.close()
    shop.ask("bob@example.com")
    shop.send()
    tab.follow("Overview")
    tab.shows("Mail is not leaving")
    tab.press("Sign out")
    assert tab.page.url.endswith("/admin/login")
