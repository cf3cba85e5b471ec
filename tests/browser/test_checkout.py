"""From a basket to signed in at checkout, on a phone, by clicking through a shop that prefetches its links."""

import threading

import pytest
from flask import Flask, request
from playwright.sync_api import sync_playwright
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from shopdoor.languages import Languages
from shopdoor.web import current_customer
from tests.browser.conftest import LOOKS, OFFLINE, Tab
from tests.support.shop import OTHER_PASSWORD, free_port, program

ANN = "ann@example.com"
CHECKOUT = """<!doctype html><html lang="en"><title>Checkout</title>
<script type="speculationrules">
{{"prefetch": [{{"where": {{"href_matches": "/*"}}, "eagerness": "immediate"}}]}}</script>
<main><h1>Checkout for {who} with {basket}</h1><a href="/account/login?next=/checkout&lang={code}">Log in</a></main>"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)


@pytest.fixture
def shop(make_shop):
    """Over plain HTTP, because a browser neither prefetches nor keeps pages behind a certificate that it distrusts."""
    port = free_port()
    origin = f"http://127.0.0.1:{port}"
    shop = make_shop(base_url=f"{origin}/account", shop_url=f"{origin}/checkout", languages="en,de", terms_url=origin)
    shop.prefetched = threading.Event()
    shop.app.before_request(lambda: shop.prefetched.set() if "Sec-Purpose" in request.headers else None)
    store = Flask("store")
    store.extensions["shopdoor"] = shop.home
    store.wsgi_app = DispatcherMiddleware(store.wsgi_app, {"/account": shop.app})

    @store.get("/checkout")
    def checkout():
        who = customer.email if (customer := current_customer()) else "a guest"
        return CHECKOUT.format(who=who, basket=request.cookies.get("basket", "nothing"), code=request.args.get("lang"))

    site = make_server("127.0.0.1", port, store, threaded=True)
    threading.Thread(target=site.serve_forever).start()
    yield shop
    site.shutdown()


@pytest.fixture
def new_tab(browser, cleanup):
    return lambda javascript=True: Tab(
        cleanup(browser.new_context(java_script_enabled=javascript, **LOOKS["phone"])), "phone", javascript
    )


def ask_from_checkout(shop, tab, journey, code):
    """Return the translator for the pages' words."""
    _ = Languages(code, shop.path).offered[0].phrases.gettext
    if journey == "reset":
        shop.customer(ANN)
    tab.page.context.add_cookies([{"name": "basket", "value": "tea", "url": shop.home.settings.origin}])
    tab.page.goto(f"{shop.home.settings.shop_url}?lang={code}")
    tab.shows("a guest")
    assert not tab.javascript or shop.prefetched.wait(30)  # without scripts, a browser ignores the rules
    tab.follow("Log in")
    tab.follow(_("Create an account" if journey == "signup" else "Forgot your password?"))
    tab.press(_("Email me a link"), email=ANN)
    shop.send()
    return _


@pytest.mark.parametrize("journey", ["signup", "reset"])
@pytest.mark.parametrize("code", ["en", "de"])
@pytest.mark.parametrize("where", ["one tab", "two tabs", "two browsers"])
def test_the_customer_ends_at_checkout_with_the_basket(shop, server, new_tab, journey, code, where):
    tab = new_tab()
    _ = ask_from_checkout(shop, tab, journey, code)
    save = _("Create my account" if journey == "signup" else "Save the new password")
    if where == "one tab":
        tab.shows(_("Code from the mail"))
        tab.press(_("Continue"), code="1234 5678")
        tab.shows(_("That code is not right, or no longer works. Check the mail, or open its link."))
        tab.press(_("Continue"), code=server.mails[-1].code)
        tab.shows(save)
        tab.press(save, password=OTHER_PASSWORD)
    else:
        other = Tab(tab.page.context, "phone", True) if where == "two tabs" else new_tab()
        other.opens(server.mails[-1], server.mails[-1].code)
        other.press(save, password=OTHER_PASSWORD)
        other.shows(f"{ANN} with tea" if where == "two tabs" else {"en": "basket", "de": "Warenkorb"}[code])
        tab.follow(_("Sign in"))
        if where == "two browsers":
            tab.press(_("Sign in"), password=OTHER_PASSWORD)
    tab.shows(f"Checkout for {ANN} with tea")


def test_back_after_a_refused_password_shows_the_form_and_still_leads_to_checkout(shop, server, new_tab):
    tab = new_tab(javascript=False)
    ask_from_checkout(shop, tab, "signup", "en")
    tab.press("Continue", code=server.mails[0].code)
    tab.press("Create my account", password="password123")
    tab.press("Create my account", password=OTHER_PASSWORD)
    tab.page.go_back()
    tab.shows("harder to guess")
    tab.press("Create my account", password=OTHER_PASSWORD)
    tab.shows(f"Checkout for {ANN} with tea")
