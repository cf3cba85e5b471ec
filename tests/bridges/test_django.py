"""The bridge on bare Django: signing in, linking, following changes, and the guards."""

import json
import re
import socket

import pytest

from shopdoor.accounts import customers
from tests.bridges.django_pair import STAFF, connected, target
from tests.support.shop import OTHER_PASSWORD, PASSWORD

LOGIN = "/accounts/login/"
UNAVAILABLE = "not available just now"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with connected(tmp_path_factory.mktemp("django")) as pair:
        pair.move_in(30)
        yield pair


@pytest.fixture
def site(pair):
    return pair.site


def log_in(pair, name, password=PASSWORD):
    visitor = pair.visitor()
    visitor.answer = visitor.post(LOGIN, username=name, password=password)
    return visitor


def test_the_shops_own_form_signs_in_to_both_and_one_press_signs_out(pair):
    email, user = pair.old_customer()
    ann = pair.visitor()
    ann.get("/?add=tea")
    assert ann.post(LOGIN + "?next=/?page=2", username=email, password=PASSWORD).headers["Location"] == "/?page=2"
    assert ann.sees("user", "email", "orders", "basket") == (user, email, 1, "tea")
    assert json.loads(ann.get(f"{pair.pages}/session").text)["email"] == email
    assert abs(ann.cookie("sessionid").expires - ann.cookie("shopdoor").expires) < 120
    assert ann.cookie("shopdoor").has_nonstandard_attr("HttpOnly")

    stolen = {"Cookie": f"shopdoor={ann.cookie('shopdoor').value}"}
    ann.post("/accounts/logout/")
    assert ann.sees("user", "basket") == (None, "tea")
    assert pair.visitor().get(f"{pair.pages}/session", stolen).status == 401
    assert log_in(pair, email.partition("@")[0]).sees() == user


def test_a_wrong_password_gets_one_answer_and_counts_once_against_the_visitor(pair):
    email, user = pair.old_customer()
    guest = pair.visitor()

    def answer(name):
        page = guest.post(LOGIN, username=name, password="wrong")
        return page.status, re.sub(r'value="[^"]*"', "", page.text), sorted(page.headers.keys())

    assert answer(email) == answer("nobody@example.com") == answer("nobody")
    tries = next(tries for tries in range(4, 99) if "Too many" in answer(f"guess{tries}@example.com")[1])
    assert tries == pair.shop.home.settings.client_limit + 1
    assert log_in(pair, email).sees() == user
    assert guest.post(LOGIN, username="staff", password=PASSWORD).status == 302


def test_a_reset_a_disabling_and_an_erasure_hold_at_once(pair, site):
    email, user = pair.old_customer()
    ann = log_in(pair, email)
    ann.get("/?add=tea")
    elsewhere = pair.visitor().reset(email)
    assert ann.sees("user", "basket") == (None, "tea")
    assert (elsewhere.sees(), log_in(pair, email).sees()) == (user, None)

    pair.as_admin(customers.disable, email)
    assert (elsewhere.sees(), log_in(pair, email, OTHER_PASSWORD).sees()) == (None, None)
    assert not site.user(user, "is_active")
    pair.as_admin(customers.enable, email)
    assert log_in(pair, email, OTHER_PASSWORD).sees() == user

    pair.erase(email)
    again, orders = pair.visitor().sign_up(email).sees("user", "orders")
    assert again not in (None, user) and orders == 0
    assert (site.user(user, "email || is_active"), site.user(user, "username")[:7]) == ("0", "erased-")
    assert site.column("SELECT count(*) FROM store_order WHERE user_id = ?", user) == [1]


def test_changes_reach_customers_who_never_came_back_and_send_signals(pair, site):
    (ann, ann_pk), (bob, bob_pk) = pair.old_customer(), pair.old_customer()
    moved = pair.visitor().sign_in(ann).change_address("o'hara@example.com")
    pair.erase(bob)
    heard = site.evaluate("""
        from shopdoor_django import address_changed, customer_erased, follow_changes, remember, CURSOR
        def hear(signal, sender, user, **rest): print(user.pk, *rest.values())
        address_changed.connect(hear), customer_erased.connect(hear)
        follow_changes(), print("again"), remember(CURSOR, ""), follow_changes()""")
    assert heard.splitlines()[-3:] == [f"{ann_pk} {ann} o'hara@example.com", f"{bob_pk} {bob}", "again"]
    assert pair.visitor().sign_up(ann).sees("email", "orders") == (ann, 0)
    assert moved.sees("user", "email") == (ann_pk, "o'hara@example.com")


def test_whoever_takes_an_address_that_was_given_up_gets_a_new_user(pair):
    email, user = pair.old_customer()
    pair.visitor().sign_in(email).change_address("moved@example.com")
    assert pair.visitor().sign_up(email).sees() not in (None, user)


def test_neither_an_id_nor_an_unverified_address_is_enough(pair, site):
    emails = ["ann@example.org", "bob@example.org", "cy@example.org", "two@example.org", "TWO@example.org"]
    ann, bob, cy, *_ = site.add_users(emails, PASSWORD).values()
    rows = [(ann, "new@example.org"), (bob, "gone@example.org"), ("x-9", emails[1]), (cy, "CY@example.org")]
    password_hash = site.user(ann, "password")
    pair.import_file("id,email,password\n" + "".join(f"{id},{email},{password_hash}\n" for id, email in rows))
    pair.erase("gone@example.org")

    stranger, orders = log_in(pair, "new@example.org").sees("user", "orders")
    assert stranger not in (None, ann) and orders == 0
    assert log_in(pair, "cy@example.org").sees() == cy
    assert site.user(cy, "password") != site.user(ann, "password") == password_hash

    unverified = log_in(pair, emails[1])
    assert unverified.sees() is None and "Confirm your email address" in unverified.answer.text
    assert target(unverified.get("/?shopdoor=back"))[0] == "forgot-password"
    assert pair.visitor().reset(emails[1]).sees("user", "orders") == (bob, 1)
    assert site.user(ann, "email") == emails[0]
    assert "cannot open an account" in pair.visitor().sign_up(emails[3]).get("/?shopdoor=back").text
    assert log_in(pair, "ann").sees() is None  # her password is still in the shop, and opens nothing


def test_staff_keep_their_own_login_and_reset_and_are_never_linked(pair, site):
    assert pair.visitor().sign_up(STAFF).sees() is None
    pair.erase(STAFF)
    assert pair.staff().sign_up("off-duty@example.com").sees() == log_in(pair, "staff").sees() == pair.staff_pk

    guest = pair.visitor()
    assert guest.get("/accounts/password_reset/?staff").status == 200
    guest.post("/accounts/password_reset/", email=STAFF)
    assert len(site.mails_to(STAFF)) == 1

    email, promoted = pair.old_customer()
    ann = log_in(pair, email)
    site.column("UPDATE auth_user SET is_staff = 1 WHERE id = ?", promoted)
    assert ann.sees() is log_in(pair, email).sees() is None
    ann.change_address("private@example.com")
    assert ann.sees() == ann.sees() not in (None, promoted)


@pytest.mark.parametrize(
    ("door", "page"),
    [
        ("signup", "signup"),
        ("password_reset", "forgot-password"),
        ("password_change", "change-password"),
        ("logout", "logout"),
    ],
)
def test_the_other_forms_lead_to_shopdoors_with_the_way_back_and_the_language(pair, site, door, page):
    answer = pair.visitor().get(f"/accounts/{door}/?next=/basket&email=a@example.com", {"Accept-Language": "de"})
    assert target(answer) == (page, {"next": f"{site.origin}/basket", "email": "a@example.com", "lang": "de"})
    answer = pair.visitor().get(f"/accounts/{door}/", {"Referer": f"{site.origin}{LOGIN}?next=/pay"})
    assert target(answer)[1]["next"] == f"{site.origin}/pay"


def test_the_lost_password_form_tells_nobody_who_is_a_customer(pair, site):
    for email in (pair.old_customer()[0], "nobody@example.com"):
        page = pair.visitor().get(f"/accounts/password_reset/?staff&email={email}")
        assert page.status == 200
        page = pair.visitor().post("/accounts/password_reset/?staff", email=email)
        assert (page.status, target(page)[0], site.mails_to(email)) == (403, "forgot-password", [])


def test_the_way_back_shows_a_notice_in_the_sites_language_if_it_can_be_true(pair, site):
    ann, german = log_in(pair, pair.old_customer()[0]), {"Accept-Language": "de"}
    back = ann.get("/me/?page=2&shopdoor=password", german)
    assert back.headers["Location"] == f"{site.origin}/me/?page=2" and "no-store" in back.headers["Cache-Control"]
    ann.get("/?shopdoor=deleted")
    assert ann.sees("messages") == (["Ihr Passwort wurde geändert."],)


def test_views_that_the_bridge_does_not_know_are_refused_with_the_reason(pair, site):
    email, user = pair.old_customer()
    guest, ann = pair.visitor(), log_in(pair, email)
    assert guest.get("/news/").status == 200
    refusals = {
        "signup": guest.post("/join/", email="joiner@example.com", password=PASSWORD),
        "change-password": ann.post("/profile/", password=OTHER_PASSWORD),
        "change-address": ann.post("/profile/", email="joiner@example.com"),
    }
    for page, refusal in refusals.items():
        assert (refusal.status, target(refusal)[0]) == (403, page) and "Nothing was saved" in refusal.text
    assert site.column("SELECT id FROM auth_user WHERE email = 'joiner@example.com'") == []
    assert ann.post("/profile/", first_name="Ann").status == 200 and site.user(user, "first_name") == "Ann"

    guest.get("/?add=tea")
    assert "This way of signing in is not available" in guest.get(f"/magic/?email={email}").text
    assert guest.sees("user", "basket") == (None, "tea")


def test_commands_are_guarded_too(pair, site):
    email, user = pair.old_customer()
    assert site.evaluate(f"print(authenticate(username={email!r}, password={PASSWORD!r}).pk)") == f"{user}\n"
    code = (
        f"from django.contrib.auth.models import User; u = User.objects.get(pk={user}); u.set_password('x'); u.save()"
    )
    assert "Nothing was saved" in site.manage("shell", "-c", code).stderr


def edit(staff, user, **fields):
    fields = {
        "username": f"u{user}",
        "is_active": "on",
        "date_joined_0": "2020-01-01",
        "date_joined_1": "0:00",
    } | fields
    return staff.post(f"/admin/auth/user/{user}/change/", **fields)


def test_a_customer_whom_staff_add_gets_a_mail_that_leads_to_their_user(pair, site):
    staff = pair.staff()
    added = staff.post("/admin/auth/user/add/", username="added", password1=OTHER_PASSWORD, password2=OTHER_PASSWORD)
    user = int(re.search(r"\d+", added.headers["Location"])[0])
    assert "Another user has" in edit(staff, user, email=pair.old_customer()[0].upper()).text
    assert edit(staff, user, email="added@example.com").status == 302
    newcomer = pair.visitor()
    newcomer.at_shopdoor(pair.link_mail("added@example.com").link, password=PASSWORD)
    assert newcomer.sees() == user


def test_a_staff_edit_holds_or_is_refused(pair, site):
    (email, user), staff = pair.old_customer(), pair.staff()
    ann = log_in(pair, email)
    for refusal in (
        edit(staff, user, email="edited@example.com"),
        staff.post(f"/admin/auth/user/{user}/password/", password1=OTHER_PASSWORD, password2=OTHER_PASSWORD),
    ):
        assert refusal.status == 403 and "Nothing was saved" in refusal.text
    assert ann.sees("user", "email") == (user, email)

    edit(staff, user, email=email, is_active="")
    assert ann.sees() is log_in(pair, email).sees() is None
    edit(staff, user, email=email)
    assert ann.sees() == user

    assert staff.post(f"/admin/auth/user/{user}/delete/", post="yes").status == 302
    assert ann.sees() is None and not pair.has_customer(email)


def age_session(site, visitor, seconds):
    site.evaluate(f"""
        from django.contrib.sessions.backends.db import SessionStore
        session = SessionStore({visitor.cookie("sessionid").value!r})
        session["shopdoor_confirmed"] -= {seconds}
        session.save()""")


def test_while_shopdoor_is_silent_a_customer_has_15_minutes_and_others_get_the_reason(pair, site):
    (email, user), (other, other_pk) = pair.old_customer(), pair.old_customer()
    ann, leaver, guest = log_in(pair, email), log_in(pair, other), pair.visitor()
    ann.get("/?add=tea")
    with pair.shopdoor_stopped():
        with socket.create_server(("127.0.0.1", pair.port)) as silent:
            silent.setblocking(False)
            guest.get("/?add=tea")
            assert guest.sees() is None
            with pytest.raises(BlockingIOError):  # a guest costs no call
                silent.accept()
            age_session(site, ann, 12 * 60)
            assert ann.sees() == user
        age_session(site, ann, 3 * 60)
        assert UNAVAILABLE in ann.sees("messages")[0][0]
        assert ann.sees("user", "basket", "messages") == (None, "tea", [])
        assert UNAVAILABLE in log_in(pair, email).answer.text
        signup = guest.get("/accounts/signup/")
        assert signup.status == 503 and UNAVAILABLE in signup.text
        assert pair.staff().post(f"/admin/auth/user/{other_pk}/delete/", post="yes").status == 503
        leaver.post("/accounts/logout/")
    assert ann.sees("user", "basket") == (user, "tea")
    assert (leaver.sees(), log_in(pair, other).sees()) == (None, other_pk)


@pytest.mark.parametrize("junk", [{"X-Forwarded-For": "1" * 8000}, {"Cookie": 'shopdoor-x="\\012"; {cookies}'}])
def test_odd_headers_win_no_grace_for_an_ended_sign_in(pair, junk):
    email, _ = pair.old_customer()
    ann = log_in(pair, email)
    pair.as_admin(customers.disable, email)
    cookies = "; ".join(f"{cookie.name}={cookie.value}" for cookie in ann.cookies)
    ann.headers = {name: value.format(cookies=cookies) for name, value in junk.items()}
    assert ann.sees() is None
