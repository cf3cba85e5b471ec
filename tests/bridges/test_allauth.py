"""The Django bridge on a shop with django-allauth."""

import re

import pyotp
import pytest

from tests.bridges.django_pair import STAFF, connected, target
from tests.bridges.django_phone import Phone
from tests.support.shop import OTHER_PASSWORD, PASSWORD

BROWSER, APP = "/_allauth/browser/v1", "/_allauth/app/v1"
NOT_THIS_WAY = "This way of signing in is not available"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with connected(tmp_path_factory.mktemp("allauth"), "allauth") as pair:
        pair.move_in(3)
        yield pair


def log_in(pair, email, password=PASSWORD):
    visitor = pair.visitor()
    visitor.answer = visitor.post("/accounts/login/", login=email, password=password)
    return visitor


def addresses(pair, user):
    return pair.site.column("SELECT email || ' ' || verified FROM account_emailaddress WHERE user_id = ?", user)


def test_a_new_customer_signs_up_out_and_in_on_a_phone(pair):
    email = "phone@example.com"
    with Phone.opened(pair) as phone:
        phone.open("/accounts/login/?next=/accounts/2fa/")
        phone.click("link", "sign up")
        phone.submit(email=email)
        phone.choose_password(email)
        phone.shows("Two-Factor Authentication")
        phone.click("link", "Sign Out")
        phone.click("button", "Sign Out")
        phone.open("/accounts/reauthenticate/")
        phone.click("button", "Sign In", login=email, password=OTHER_PASSWORD)
        phone.click("button", "Confirm", password=OTHER_PASSWORD)
        phone.shows(email)


def test_a_customer_who_has_just_confirmed_is_not_asked_again(pair):
    user = pair.visitor().sign_up("ann@example.com").sees()
    ann = log_in(pair, "ann@example.com")
    assert (ann.answer.headers["Location"], ann.sees()) == ("/", user)
    assert (addresses(pair, user), pair.site.mails_to("ann@example.com")) == (["ann@example.com 1"], [])
    ann.post("/accounts/logout/")
    assert ann.sees() is ann.cookie("shopdoor") is None


def test_an_address_that_nobody_has_confirmed_still_needs_allauths_confirmation(pair):
    email, user = pair.old_customer()
    assert pair.visitor().sign_in(email).sees() is log_in(pair, email).sees() is None
    assert pair.visitor().reset(email).sees() == user


def test_an_imported_customer_whom_allauth_had_confirmed_stays_confirmed(pair):
    email, user = pair.old_customer()
    pair.site.evaluate(f"model('account.EmailAddress').objects.create(user_id={user}, email={email!r}, verified=True)")
    assert (log_in(pair, email).sees(), addresses(pair, user)) == (user, [f"{email} 1"])


def test_reauthentication_takes_the_right_password_and_keeps_the_sign_in(pair):
    bob = pair.visitor().sign_up("bob@example.com")
    user, cookie = bob.sees(), bob.cookie("shopdoor").value
    assert "Incorrect password" in bob.post("/accounts/reauthenticate/", password="wrong").text
    assert bob.post("/accounts/reauthenticate/", password=PASSWORD).status == 302
    assert bob.post_json(f"{BROWSER}/auth/reauthenticate", password=PASSWORD)[0] == 200
    assert (bob.sees(), bob.cookie("shopdoor").value) == (user, cookie)


def test_a_new_address_replaces_the_old_one_and_erasure_leaves_none(pair):
    cy = pair.visitor().sign_up("cy@example.com")
    user = cy.sees()
    assert cy.change_address("cy@example.org").sees() == user
    assert addresses(pair, user) == ["cy@example.org 1"]
    pair.erase("cy@example.org")
    assert (cy.sees(), addresses(pair, user)) == (None, [])


def test_login_by_code_is_refused_before_a_code_is_sent(pair):
    pair.visitor().sign_up("di@example.com").sees()
    guest = pair.visitor()
    assert NOT_THIS_WAY in guest.post("/accounts/login/code/", email="di@example.com").text
    for client in (BROWSER, APP):
        status, answer = guest.post_json(f"{client}/auth/code/request", email="di@example.com")
        assert status == 403 and NOT_THIS_WAY in answer["errors"][0]["message"]
    assert pair.site.mails_to("di@example.com") == []


@pytest.mark.parametrize(("email", "admitted"), [("ed@example.com", False), (STAFF, True)])
def test_a_code_that_gets_sent_all_the_same_admits_only_staff(pair, email, admitted):
    if not admitted:
        pair.visitor().sign_up(email).sees()
    guest = pair.visitor()
    guest.post("/accounts/login/code/?staff", email=email)
    code = re.search(r"^[A-Z0-9-]{6,12}$", pair.site.mails_to(email)[-1], re.M)[0]
    answer = guest.post("/accounts/login/code/confirm/", code=code)
    assert (bool(guest.sees()), NOT_THIS_WAY in answer.text) == (admitted, not admitted)


def test_the_api_signs_a_browser_in_and_refuses_what_would_bypass_shopdoor(pair):
    email = "fay@example.com"
    user, fay = pair.visitor().sign_up(email).sees(), pair.visitor()
    status, answer = fay.post_json(f"{APP}/auth/login", email=email, password=PASSWORD)
    assert (status, fay.sees()) == (403, None) and "session_token" not in str(answer)
    assert fay.post_json(f"{BROWSER}/auth/login", email=email, password=PASSWORD)[0] == 200

    for visitor, path, fields, page in [
        (fay, "account/email", {"email": "second@example.com"}, "change-address"),
        (fay, "account/password/change", {"current_password": PASSWORD, "new_password": "x" * 20}, "change-password"),
        (pair.visitor(), "auth/signup", {"email": "gus@example.com", "password": PASSWORD}, "signup"),
        (pair.visitor(), "auth/password/request", {"email": email}, "forgot-password"),
    ]:
        status, answer = visitor.post_json(f"{BROWSER}/{path}", **fields)
        assert status == 403 and answer["errors"][0]["url"].startswith(f"{pair.pages}/{page}?")
    assert (fay.get(f"{BROWSER}/auth/session").status, addresses(pair, user)) == (200, [f"{email} 1"])
    pair.visitor().reset(email)
    as_token = {"X-Session-Token": fay.cookie("sessionid").value}
    assert pair.visitor().get(f"{APP}/auth/session", as_token).status in (401, 410)
    assert fay.get(f"{BROWSER}/auth/session").status == 401


def test_a_social_login_is_refused_and_the_check_says_so(pair):
    for visitor, process in ((pair.visitor(), "login"), (pair.visitor().sign_up("ida@example.com"), "connect")):
        provider = visitor.post(f"/accounts/dummy/login/?process={process}").headers["Location"]
        answer = visitor.post(provider, id=1, email="social@example.com", email_verified="on")
        assert NOT_THIS_WAY in answer.text
    assert pair.site.column("SELECT id FROM socialaccount_socialaccount") == []
    assert pair.site.column("SELECT id FROM auth_user WHERE email = 'social@example.com'") == []
    assert re.findall(r"shopdoor\.W\d+", pair.site.manage("check").stderr) == ["shopdoor.W003"]


def test_allauths_other_forms_lead_to_shopdoors(pair):
    doors = ["signup", "password/reset", "password/change", "email"]
    pages = [target(pair.visitor().get(f"/accounts/{door}/"))[0] for door in doors]
    assert pages == ["signup", "forgot-password", "change-password", "change-address"]


def test_shopdoors_pages_are_no_way_round_a_second_factor(pair):
    email, secret = "hal@example.com", pyotp.random_base32()
    user = pair.visitor().sign_up(email).sees()
    pair.site.evaluate(f"""
        from allauth.mfa.totp.internal.auth import TOTP
        TOTP.activate(User.objects.get(pk={user}), {secret!r})""")
    assert pair.visitor().reset(email).sees() is None
    hal = log_in(pair, email, OTHER_PASSWORD)
    assert hal.sees() is None
    hal.post(hal.answer.headers["Location"], code=pyotp.TOTP(secret).now())
    assert hal.sees() == user
