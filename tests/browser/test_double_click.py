"""A double click, without JavaScript. The browser drops the first answer, and its cookies with it."""

import pytest

from tests.support.shop import OTHER_PASSWORD, PASSWORD

ANN, NEW = "ann@example.com", "ann@example.org"
pytestmark = pytest.mark.parametrize("tab", [("phone", False)], indirect=True)


def click_twice(shop, tab, label, **fields):
    """The write lock keeps the first answer back until the second click."""
    tab.fill(**fields)
    button = tab.page.get_by_role("button", name=label, exact=True)
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    with shop.home.db.write():
        for _ in range(2):
            with tab.page.expect_request(lambda request: request.method == "POST"):
                tab.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
            tab.page.wait_for_timeout(200)


def test_each_double_click_ends_on_its_success_page(shop, server, tab):
    def open_newest_link(address):
        shop.send()
        tab.page.goto([mail for mail in server.to(address) if "/link?" in mail.text][-1].link)

    base = shop.home.settings.base_url
    shop.ask(ANN)
    open_newest_link(ANN)
    click_twice(shop, tab, "Create my account", password=PASSWORD)
    tab.shows(f"You are signed in as {ANN}")

    tab.follow("Change password")
    click_twice(shop, tab, "Change password", current_password=PASSWORD, password=OTHER_PASSWORD)
    tab.shows("Your password is changed")

    tab.follow("Change email address")
    tab.press("Email me a link", email=NEW, password=OTHER_PASSWORD)
    open_newest_link(NEW)
    click_twice(shop, tab, "Confirm the email address")
    tab.shows("Your email address is changed")

    tab.page.goto(f"{base}/delete-account")
    click_twice(shop, tab, "Delete my account", password=OTHER_PASSWORD)
    tab.shows("Your account is deleted")
    assert [shop.events.count(event) for event in ("confirmed", "password_changed", "moved", "erased")] == [1] * 4
