"""A customer ends where they began."""

import re

import pytest

from tests.support.shop import OTHER_PASSWORD, PASSWORD, click, form_of, text_of

ANN, NEW = "ann@example.com", "new@example.org"


@pytest.mark.parametrize(
    ("given_next", "lands"),
    [
        ("/cart?item=3", "/cart?item=3"),
        ("https://shop.example.com/cart", "https://shop.example.com/cart"),
        ("https://www.example.com/x", "https://www.example.com/x"),
        *[
            (elsewhere, "/")
            for elsewhere in (
                *["//evil.example", "/\\evil.example", "/\t/evil.example", "javascript:alert(1)", "evil.example"],
                *["https://shop.example.com.evil.example/", "https://shop.example.com@evil.example/"],
                *["http://shop.example.com/", "https://shop.example.com:8443/", "/x\r\nSet-Cookie: a=b"],
            )
        ],
    ],
)
def test_return_addresses_stay_within_the_shop(shop, given_next, lands):
    shop.configure(shop_url="https://www.example.com/")
    shop.customer(ANN)
    assert shop.visitor().sign_in(ANN, next=given_next).location == lands
    visitor = shop.visitor()
    visitor.open("/login", query_string={"next": given_next})
    assert visitor.sign_in(ANN).location == lands


def test_the_page_that_a_customer_came_from_lasts_through_signup(make_shop, server):
    shop = make_shop(base_url="https://shop.example.com/account")
    visitor = shop.visitor()
    visitor.open("/login", headers={"Referer": "https://shop.example.com/cart"})
    visitor.open("/signup", headers={"Referer": "https://shop.example.com/"})
    visitor.open("/signup", headers={"Referer": "https://shop.example.com/account/login"})
    visitor.post("/signup", email=ANN)
    shop.send()
    assert visitor.use(server.mails[0]).location == "https://shop.example.com/cart"


def test_the_account_pages_lead_back_to_the_shop(shop, server):
    shop.customer(ANN)
    ann = shop.visitor()
    assert ann.open("/logout?next=/cart").location == "/cart"
    assert ann.open("/logout?next=//evil.example").location == "/login"
    assert "Sign in" in text_of(ann.follow(ann.open("/change-password?next=/orders")))
    assert "Current password" in text_of(ann.follow(ann.sign_in(ANN)))
    assert ann.post("/change-password", current_password=PASSWORD, password=OTHER_PASSWORD).location == "/orders"
    ann.open("/change-address?next=/details")
    ann.post("/change-address", email="ann@example.org", password=OTHER_PASSWORD)
    shop.send()
    assert ann.use(server.to("ann@example.org")[0]).location == "/details"
    ann.open("/logout?next=/cart")
    assert (ann.post("/logout").location, ann.email) == ("/cart", None)
    assert "notice" not in ann.open("/login").text


def test_someone_who_is_signed_in_is_not_asked_to_sign_in(shop):
    ann = shop.customer(ANN)
    assert [ann.open(path).location for path in ("/login?next=/cart", "/login")] == ["/cart", "/"]


def test_each_tab_keeps_its_own_return_address_through_prefetches(shop, server):
    browser = shop.visitor()
    tabs = [browser.open(f"/login?next={page}", headers={"Sec-Purpose": "prefetch"}) for page in ("/a?b=1%26c=2", "/d")]
    page = click(browser, click(browser, tabs[0], "Create an account"), "Sign in")
    browser.open("/login?next=/elsewhere")
    shop.customer(ANN)
    lands = [browser.open(**form_of(each, email=ANN, password=PASSWORD)).location for each in (page, tabs[1])]
    assert lands == ["/a?b=1&c=2", "/d"]


@pytest.mark.parametrize("path", ["/signup", "/forgot-password"])
def test_a_link_in_another_browser_says_where_the_basket_is_and_the_first_tab_signs_in(shop, server, path):
    if path == "/forgot-password":
        shop.customer(ANN)
    tab, phone = shop.visitor(), shop.visitor()
    waiting = tab.follow(tab.post(path, email=ANN, next="/checkout"))
    shop.send()
    page = phone.follow(phone.open(**form_of(phone.open(server.mails[-1].link), password=OTHER_PASSWORD)))
    assert "basket" in text_of(page) and 'href="/checkout"' in page.text
    assert (phone.email, tab.email) == (ANN, None)
    login = click(tab, waiting, "Sign in")
    assert f'value="{ANN}"' in login.text
    assert tab.open(**form_of(login, email=ANN, password=OTHER_PASSWORD)).location == "/checkout"


def test_a_link_in_a_second_tab_leads_both_tabs_back(shop, server):
    browser = shop.visitor()
    waiting = browser.follow(browser.post("/signup", email=ANN, next="/checkout"))
    shop.send()
    assert browser.open(**form_of(browser.open(server.mails[0].link), password=PASSWORD)).location == "/checkout"
    assert browser.open(**form_of(waiting, code=server.mails[0].code)).location == "/checkout"


def test_with_a_bridge_every_way_back_says_what_happened(make_shop, server):
    shop = make_shop(base_url="https://shop.example.com/account", bridge="django")
    shop.customer(ANN)
    ann = shop.visitor()

    def submit(path, **fields):
        return ann.open(**form_of(ann.open(path), "/account", **fields)).location

    assert ann.sign_in(ANN).location == "https://shop.example.com/?shopdoor=back"
    assert ann.open("/login?next=/cart%3Fa=1%23top").location == "/cart?a=1&shopdoor=back#top"
    assert ann.open("/login?next=/account/change-password").location == "/account/change-password"
    for visitor, path in ((ann, "/change-password"), (shop.visitor(), "/signup")):
        assert set(re.findall(r'href="(/me[^"]*)"', visitor.open(f"{path}?next=/me").text)) == {"/me?shopdoor=back"}
    changed = submit("/change-password?next=/me", current_password=PASSWORD, password=OTHER_PASSWORD)
    assert changed == "/me?shopdoor=password"
    submit("/change-address?next=/me", email=NEW, password=OTHER_PASSWORD)
    shop.send()
    assert submit(server.to(NEW)[0].link) == "/me?shopdoor=email"
    assert submit("/delete-account?next=/me", password=OTHER_PASSWORD) == "/me?shopdoor=deleted"


def test_a_repeated_request_leads_back_to_where_it_was_repeated(shop, server):
    ann = shop.visitor()
    for began in ("/blog", "/checkout"):
        ann.post("/signup", email=ANN, next=began)
        shop.send()
        shop.skip(7200)
    ann.open("/login?next=/another-tab")
    assert ann.open(**form_of(ann.open(server.mails[-1].link), password=PASSWORD)).location == "/checkout"
