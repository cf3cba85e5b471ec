"""The Django bridge on stock django-oscar."""

import re

import pytest
from playwright.sync_api import expect

from tests.bridges.django_pair import connected, target
from tests.bridges.django_phone import Phone
from tests.bridges.django_site import TURN_ON
from tests.support.shop import OTHER_PASSWORD, PASSWORD

STOCK = """
    from oscar.test.factories import create_product
    create_product(title="Green tea", price=5, num_in_stock=1000)
    model("address.Country").objects.create(pk="DE", printable_name="Germany", is_shipping_country=True)"""
ADDRESS = {"first_name": "Ann", "last_name": "Lee", "line1": "Teestrasse 1", "line4": "Bonn", "postcode": "53111"}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with connected(tmp_path_factory.mktemp("oscar"), "oscar") as pair:
        pair.site.evaluate(STOCK)
        pair.move_in(16)
        yield pair


def log_in(pair, email, password=PASSWORD):
    visitor = pair.visitor()
    visitor.post("/accounts/login/", **{"login-username": email, "login-password": password, "login_submit": 1})
    return visitor


class Shopper(Phone):
    def go_to_checkout(self):
        self.open("/catalogue/green-tea_1/")
        self.click("button", "Add to basket")
        self.click("link", "Checkout now")

    def order_as(self, email):
        assert self.page.url == f"{self.pair.site.origin}/checkout/shipping-address/"
        expect(self.page.locator("#messages")).not_to_contain_text("Create your account")
        self.click("button", "Continue", **ADDRESS)
        self.click("link", "Continue")
        self.click("button", "Place order")
        self.shows("Your order has been placed")
        orders = "SELECT title FROM order_line JOIN order_order o ON o.id = order_id JOIN auth_user u ON u.id = user_id"
        assert self.pair.site.column(f"{orders} WHERE email = ?", email) == ["Green tea"]
        assert len(self.page.context.pages) == 1


@pytest.fixture
def phone(pair):
    with Shopper.opened(pair) as phone:
        yield phone


@pytest.fixture(scope="module", params=["guest checkout off", "guest checkout on"])
def guests(request, pair):
    allowed = request.param.endswith("on")
    pair.site.restart(f"OSCAR_ALLOW_ANON_CHECKOUT = {allowed}\n{TURN_ON}")
    return allowed


def test_a_returning_customer_orders(phone, pair, guests):
    email, _ = pair.old_customer()
    phone.go_to_checkout()
    if guests:
        phone.page.get_by_label("I am a returning customer").check()
        phone.click("button", "Continue", username=email, password=PASSWORD)
    else:
        phone.click("button", "Log In", **{"login-username": email, "login-password": PASSWORD})
    phone.order_as(email)


def test_a_new_customer_orders_in_one_tab_and_types_address_and_password_once(phone, guests):
    email = f"new-{guests}@example.com".lower()
    phone.go_to_checkout()
    if guests:
        phone.page.get_by_label("want to create an account").check()
        phone.click("button", "Continue", username=email)
    else:
        expect(phone.page.locator("#register_form [type=password]")).to_have_count(0)
        phone.click("button", "Register", **{"registration-email": email})
    expect(phone.page.locator("input[name=email]")).to_have_value(email)
    phone.submit()
    phone.choose_password(email)
    phone.order_as(email)


def test_a_customer_who_forgot_their_password_orders_in_one_tab(phone, pair, guests):
    email, _ = pair.old_customer()
    phone.go_to_checkout()
    phone.click("link", "password reminder" if guests else "forgotten my password")
    phone.submit(email=email)
    phone.choose_password(email)
    phone.order_as(email)


def log_in_by_hand(phone, email):
    phone.open("/accounts/login/")
    phone.click("button", "Log In", **{"login-username": email, "login-password": PASSWORD})


def test_a_customer_orders_while_shopdoor_is_stopped(phone, pair):
    email, _ = pair.old_customer()
    log_in_by_hand(phone, email)
    with pair.shopdoor_stopped():
        phone.go_to_checkout()
        phone.order_as(email)
        phone.open("/accounts/profile/")
        phone.click("link", "Change password")
        phone.shows("not available just now")
        phone.click("link", "Back")
        phone.shows(email)


def test_a_customer_changes_their_address_and_password_from_the_profile(phone, pair):
    email, user = pair.old_customer()
    log_in_by_hand(phone, email)
    phone.click("link", "Edit profile")
    phone.click("link", "Change your email address")
    phone.submit(email="changed@example.com", password=PASSWORD)
    phone.submit(code=pair.link_mail("changed@example.com").code)
    phone.submit()
    phone.shows("Your email address has been changed", "changed@example.com")
    phone.click("link", "Change password")
    phone.submit(current_password=PASSWORD, password=OTHER_PASSWORD)
    phone.shows("Your password has been changed", "Edit profile")
    assert log_in(pair, "changed@example.com", OTHER_PASSWORD).sees() == user


def test_checkout_tells_nobody_who_is_a_customer(pair):
    pair.site.restart(f"OSCAR_ALLOW_ANON_CHECKOUT = True\n{TURN_ON}")
    for email in (pair.old_customer()[0], "nobody@example.com"):
        guest = pair.visitor()
        guest.post("/basket/add/1/", quantity=1)
        as_guest, as_new = (guest.post("/checkout/", username=email, options=each) for each in ("anonymous", "new"))
        assert as_guest.headers["Location"] == "/checkout/shipping-address/"
        assert (target(as_new)[0], target(as_new)[1]["email"]) == ("signup", email)
    assert "shopdoor" not in pair.site.manage("check").stderr


def test_staff_reach_the_dashboard_and_its_reset_mail_is_shopdoors(pair):
    (email, user), staff = pair.old_customer(), pair.visitor()
    assert staff.get("/dashboard/").headers["Location"].startswith("/dashboard/login/")
    staff.post("/dashboard/login/", username="staff", password=PASSWORD)
    assert staff.get("/dashboard/").status == 200

    assert staff.post(f"/dashboard/users/{user}/password-reset/").status == 302
    assert pair.site.mails_to(email) == []
    pair.visitor().at_shopdoor(pair.link_mail(email).link, password=OTHER_PASSWORD)
    assert [log_in(pair, email, each).sees() for each in (PASSWORD, OTHER_PASSWORD)] == [None, user]


def test_a_partner_whom_staff_add_is_mailed_and_reaches_the_dashboard(pair):
    email, partner = "partner@example.com", pair.visitor()
    passwords = {"password1": OTHER_PASSWORD, "password2": OTHER_PASSWORD}
    assert pair.staff().post("/dashboard/partners/1/users/add/", email=email, role="limited", **passwords).status == 302
    pair.visitor().at_shopdoor(pair.link_mail(email).link, password=PASSWORD)
    partner.post("/dashboard/login/", username=email, password=PASSWORD)
    assert partner.get("/dashboard/").status == 200


def test_oscars_own_reset_link_sets_no_password(pair):
    (email, user), guest = pair.old_customer(), pair.visitor()
    link = pair.site.evaluate(f"""
        from oscar.apps.customer.utils import get_password_reset_url
        print(get_password_reset_url(User.objects.get(pk={user})), end="")""")
    form = guest.get(link).headers["Location"]
    refusal = guest.post(form, new_password1=OTHER_PASSWORD, new_password2=OTHER_PASSWORD)
    assert "Nothing was saved" in refusal.text and "oscar.init()" in refusal.text
    assert (target(refusal)[0], target(refusal)[1]["email"]) == ("forgot-password", email)


def test_the_profile_saves_a_name_but_no_address(pair):
    email, user = pair.old_customer()
    ann, edit = log_in(pair, email), "/accounts/profile/edit/"
    assert re.search('name="email"[^>]* readonly', ann.get(edit).text)
    assert target(ann.post(edit, email="other@example.com"))[0] == "change-address"
    ann.post(edit, email=email, first_name="Ann")
    assert (pair.site.user(user, "first_name || email"), pair.site.mails_to(email)) == (f"Ann{email}", [])


@pytest.mark.parametrize("where", ["oscar", "shopdoor"])
def test_deleting_an_account_leaves_only_its_orders(pair, where):
    email, user = pair.old_customer()
    ann, site = log_in(pair, email), pair.site
    site.evaluate(f"""
        from oscar.test.factories import create_order
        user, product = User.objects.get(pk={user}), model("catalogue.Product").objects.first()
        create_order(number="kept-{where}", user=user)
        user.addresses.create(line1="private", country_id="DE")
        user.emails.create(email=user.email, subject="private")
        user.notifications.create(subject="private")
        user.wishlists.create(name="private")
        user.usersearch_set.create(query="private")
        user.reviews.create(product=product, score=5, title="Good", name="private", email=user.email)
        model("customer.ProductAlert").objects.create(product=product, email=user.email)""")
    if where == "oscar":
        assert "not valid" in ann.post("/accounts/profile/delete/", password="wrong").text
        assert ann.post("/accounts/profile/delete/", password=PASSWORD).status == 302
    else:
        pair.erase(email)
    assert ann.sees() is None and not pair.has_customer(email)
    tables = site.column("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'order%'")
    for table in tables:
        row = " || ".join(f'quote("{name}")' for name in site.column("SELECT name FROM pragma_table_info(?)", table))
        assert [each for each in site.column(f"SELECT {row} FROM {table}") if email in each or "private" in each] == []
    assert site.column("SELECT count(*) FROM order_order WHERE number = ?", f"kept-{where}") == [1]
