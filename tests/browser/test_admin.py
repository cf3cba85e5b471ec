"""An admin's journeys."""

from tests.support.shop import ADMIN, PASSWORD

ANN = "ann@example.com"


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
