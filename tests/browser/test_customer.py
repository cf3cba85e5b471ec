"""A customer's journeys."""

import io
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.shop import OTHER_PASSWORD, PASSWORD

ANN, NEW = "ann@example.com", "ann@example.org"
on_a_phone = pytest.mark.parametrize("tab", [("phone", True)], indirect=True)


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
    tab.follow("Wrong email address?")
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
    tab.shows("the link creates one")
    tab.follow("Sign in")
    tab.follow("Forgot your password?")
    tab.page.locator("#email").fill(ANN)
    tab.shows("Enter the email address of your account")
    tab.press("Email me a link")
    tab.opens(newest_mail(), "already have an account")
    tab.press("Save the new password", password=OTHER_PASSWORD)
    tab.press("Sign out")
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
    tab.shows("Confirm your new email address")
    tab.press("Confirm the email address")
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


@on_a_phone
def test_the_address_arrives_as_typed_and_the_honeypot_is_out_of_reach(shop, tab):
    tab.page.goto(f"{shop.home.settings.base_url}/signup")
    assert tab.page.get_by_role("textbox").count() == 1
    tab.page.locator("#email").press_sequentially("ann@straße.example.org")
    tab.page.keyboard.press("Tab")
    expect(tab.page.get_by_role("button")).to_be_focused()
    tab.press("Email me a link")
    tab.shows("ann@straße.example.org")
    assert shop.column("SELECT email FROM accounts") == ["ann@xn--strae-oqa.example.org"]


@pytest.mark.parametrize("settings", [{"logo": "dark.png"}, {"logo": "light.png"}], ids=str)
@on_a_phone
def test_any_logo_shows_in_light_and_dark_mode(shop, tab):
    tab.page.goto(f"{shop.home.settings.base_url}/login")
    for scheme in ("light", "dark"):
        tab.page.emulate_media(color_scheme=scheme)
        shades = Image.open(io.BytesIO(tab.page.get_by_alt_text("Corner Shop").screenshot())).convert("L").histogram()
        assert min(sum(shades[:80]), sum(shades[176:])) > sum(shades) / 20


class ShopThatLeadsOn(BaseHTTPRequestHandler):
    """Its checkout redirects to a payment provider, which is a second one of these on another port."""

    def do_GET(self):
        self.send_response(302 if self.path == "/checkout" else 200)
        self.send_header("Location", f"http://127.0.0.1:{self.server.provider.server_port}/pay")
        self.end_headers()


@pytest.fixture
def checkout():
    with ExitStack() as stack:
        store, provider = (stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), ShopThatLeadsOn)) for _ in "12")
        for site in (store, provider):
            site.provider = provider
            threading.Thread(target=site.serve_forever).start()
            stack.callback(site.shutdown)
        yield f"http://127.0.0.1:{store.server_port}/checkout"


class TestWithAShop:
    @pytest.fixture
    def settings(self, checkout):
        return {"shop_url": checkout}

    @on_a_phone
    def test_a_sign_in_follows_its_return_page_on_to_a_payment_provider(self, shop, tab, checkout):
        shop.customer(ANN)
        tab.page.goto(f"{shop.home.settings.base_url}/login?next={checkout}")
        tab.press("Sign in", email=ANN, password=PASSWORD)
        assert tab.page.url.endswith("/pay")
        del tab.requested[tab.requested.index(checkout) :]
