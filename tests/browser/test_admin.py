"""An admin's journeys, and what a script on a shop page can do to them."""

import re

import pyotp
import pytest

from tests.support.shop import ADMIN, PASSWORD

ANN, BOB = "ann@example.com", "bob@bücher.example"


def test_the_admins_journey(shop, server, tab):
    shop.admin()
    shop.customer("bob@xn--bcher-kva.example")
    server.script.append("drop")
    shop.ask(ANN)
    shop.send()
    tab.page.goto(f"{shop.home.settings.base_url}/admin/unknown")
    tab.shows("Admin sign-in")
    tab.press("Sign in", email=ADMIN, password=PASSWORD)
    tab.shows("Unsettled")
    tab.press("Send the same link again")
    tab.shows("Another try is due now")
    shop.send()
    tab.follow("Overview")
    tab.shows("Mail is flowing")
    tab.follow("Customers")
    tab.shows("The newest first")
    tab.press("Search", email="nobody@example.com")
    tab.shows("There is no account")
    tab.press("Search", email=ANN)
    tab.shows("2 copies of it")
    tab.press("Disable")
    tab.shows("The account is disabled")
    tab.follow("Audit")
    tab.press("Filter", account="nobody")
    tab.shows("No one customer has that")
    tab.press("Filter", account=ANN)
    tab.shows("Account disabled")
    tab.follow("Customers")
    tab.press("Search", email="bob")
    tab.follow(BOB)
    tab.page.go_back()
    tab.follow(BOB)
    tab.follow("Move to a new address")
    tab.shows("has lost that mailbox")
    server.close()
    tab.press("Send the link", email="bob@example.com")
    tab.shows("The account moves once its link is used")
    shop.send()
    tab.follow("Overview")
    tab.shows("Who gets in")
    tab.shows("Mail is not leaving")
    tab.follow("Second factor")
    tab.shows("Scan this with the app")
    app = pyotp.TOTP(tab.page.locator("main code").inner_text().replace(" ", ""))
    tab.page.reload()
    tab.press("Turn it on", code=app.now(), password=PASSWORD)
    tab.shows("Your second factor is on")
    tab.press("Sign out")
    tab.press("Sign in", email=ADMIN, password=PASSWORD, code=app.at(shop.now() // 1000 + 30))
    assert tab.page.url.endswith("/admin/")


# Each gives what it could read of a page.
READERS = {
    "fetch": "url => fetch(url).then(response => response.text())",
    "frame": """url => new Promise(done => {
        const frame = Object.assign(document.createElement("iframe"), {src: url});
        frame.onload = () => done(frame.contentDocument?.body.innerHTML ?? "");
        document.body.append(frame);
    })""",
    "window": """async url => {
        const opened = open(url);
        try {
            while (!opened.closed && !opened.document.querySelector("main")) await new Promise(go => setTimeout(go, 9));
            return opened.document.body.innerHTML;
        } catch (error) {
            return error.name;
        }
    }""",
}
POST_FORM = """([action, token]) => {
    document.body.innerHTML = `<form method=post action="${action}"><input name=csrf_token value="${token}"></form>`;
    document.forms[0].submit();
}"""


@pytest.mark.parametrize("tab", [("desktop", True)], indirect=True, ids=str)
@pytest.mark.parametrize("headers", [{}, {"Cross-Origin-Opener-Policy": "same-origin"}], ids=["plain", "django"])
def test_a_shops_script_is_not_an_admin(shop, tab, headers):
    base, page, customer = shop.home.settings.base_url, tab.page, "/admin/customers/1"
    shop.admin()
    shop.ask(ANN)
    page.goto(base + customer)
    tab.press("Sign in", email=ADMIN, password=PASSWORD)
    tab.shows(ANN)
    page.route(f"{base}-shop", lambda route: route.fulfill(body="Shop", content_type="text/html", headers=headers))
    page.goto(f"{base}-shop")
    assert "Create" in page.evaluate(READERS["fetch"], f"{base}/signup"), "the script does share the origin"
    for name, reader in READERS.items():
        for path in (customer, "/admin/login"):
            assert not re.search(f"{ANN}|csrf_token", page.evaluate(reader, base + path)), name
    assert shop.events.count("viewed") == 2, "only the window was served, and the script could not see into it"

    # The script plants a session cookie whose token it knows, on a longer path so that it comes first.
    outsider = shop.visitor()
    token = outsider.csrf("/admin/")
    known = outsider.client.get_cookie("__Secure-shopdoor-admin-forms", "127.0.0.1", "/account/admin")
    page.evaluate("cookie => document.cookie = cookie", f"{known.key}={known.value}; Secure; Path=/account{customer}")
    post = "([url, token]) => fetch(url, {method: 'POST', body: new URLSearchParams({csrf_token: token})})"
    page.evaluate(post, [f"{base}{customer}/disable", token])
    with page.expect_navigation():
        page.evaluate(POST_FORM, [f"{base}{customer}/disable", token])
    assert page.url == f"{base}/admin/" and "disabled" not in shop.events
    tab.complaints[:] = [each for each in tab.complaints if "frame-ancestors" not in str(each)]
