"""My account, and the rules for passwords."""

import re
import secrets
import sqlite3
import unicodedata
from contextlib import closing

import pytest

from shopdoor.accounts import links, passwords
from shopdoor.data.exporting import export_person
from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, click, form_of, text_of

ANN, NEW = "ann@example.com", "new@example.org"


@pytest.fixture
def ann(shop):
    return shop.customer(ANN)


@pytest.mark.parametrize(
    ("password", "words"),
    [
        ("", "at least 10 characters"),
        ("xk3$ q9Z!", "at least 10 characters"),
        (secrets.token_hex(129), "at most 256"),
        ("password123", "common password"),
        ("Corner Shop1", "harder to guess"),
        ("ann@example.com", "harder to guess"),
        ("a" * 200, "Repeats"),
        ("password1" * 20, "harder to guess"),
        ("letmein123" * 25, "harder to guess"),
    ],
    ids=range(9),
)
def test_a_poor_password_is_refused_with_a_reason_and_the_link_survives(shop, server, password, words):
    shop.ask(ANN)
    shop.send()
    assert words in text_of(shop.visitor().use(server.mails[0], password))
    assert shop.visitor().use(server.mails[0]).status_code == 302


@pytest.mark.parametrize(
    "password",
    [
        secrets.token_hex(128),
        " spaces stay put 731 ",
        "naïve Ünïcode 密码 🗝 x",
        "nul\0inside 9Qz!x",
        "4@8(x{[<3691!|70$5+%2" * 9,
    ],
    ids=range(5),
)
def test_a_password_is_never_cut_or_changed(shop, server, password):
    shop.ask(ANN)
    shop.send()
    visitor = shop.visitor()
    visitor.use(server.mails[0], password)
    assert visitor.sign_in(ANN, password[:-1]).status_code == 200
    assert visitor.sign_in(ANN, unicodedata.normalize("NFD", password)).status_code == 302


def test_the_minimum_length_is_a_setting(shop, server):
    shop.configure(password_min_length=30)
    shop.ask(ANN)
    shop.send()
    assert "at least 30 characters" in text_of(shop.visitor().use(server.mails[0]))


def test_change_password(shop, server, ann):
    phone = shop.visitor()
    phone.sign_in(ANN)
    shop.ask(ANN)
    shop.send()
    wrong = ann.post("/change-password", current_password="wrong", password=OTHER_PASSWORD)
    assert "not your current password" in text_of(wrong)
    ann.post("/change-password", current_password=PASSWORD, password=OTHER_PASSWORD)
    assert (ann.email, phone.email, phone.open(server.mails[1].link).status_code) == (ANN, None, 410)
    assert phone.sign_in(ANN, OTHER_PASSWORD).status_code == 302
    shop.send()
    assert "password was changed" in server.mails[2].text


def test_a_sign_in_that_races_a_reset_loses(shop, server, ann, monkeypatch):
    shop.ask(ANN)
    shop.send()
    verify = passwords.verify

    def reset_meanwhile(*args):
        links.use_for_password(shop.home, server.mails[1].token, passwords.hash_password(OTHER_PASSWORD))
        return verify(*args)

    monkeypatch.setattr(passwords, "verify", reset_meanwhile)
    assert shop.visitor().sign_in(ANN).status_code == 200


def test_change_address(shop, server, ann):
    customer_id = ann.open("/session").json["id"]
    shop.ask(ANN)
    shop.ask(NEW)
    shop.send()
    reset, squatters_link = server.to(ANN)[1], server.to(NEW)[0]
    assert ann.post("/change-address", email=NEW, password="wrong").status_code == 200
    assert NEW in text_of(ann.follow(ann.post("/change-address", email=NEW, password=PASSWORD)))
    shop.send()
    elsewhere = shop.visitor()
    elsewhere.open(server.to(NEW)[1].link)
    assert ann.email == ANN
    assert elsewhere.use(server.to(NEW)[1]).status_code == 302
    assert (ann.email, ann.open("/session").json["id"], elsewhere.email) == (NEW, customer_id, NEW)
    assert [elsewhere.open(mail.link).status_code for mail in (reset, squatters_link)] == [410, 410]
    assert elsewhere.sign_in(NEW).status_code == 302
    shop.send()
    assert "address was changed" in server.to(ANN)[-1].message["Subject"]
    assert shop.files_holding(ANN) == []


def test_a_taken_address_gets_the_same_answer_and_no_mail(shop, server, ann):
    def answer():
        response = ann.post("/change-address", email=NEW, password=PASSWORD)
        return response.status, list(response.headers), text_of(ann.follow(response))

    free = answer()
    shop.send()
    link = server.to(NEW)[0]
    shop.customer(NEW)
    assert "not available" in text_of(shop.visitor().use(link))
    ann.post("/change-address", email="shop@example.org", password=PASSWORD)
    assert answer() == free
    shop.send()
    assert len(server.to(NEW)) == 2


def test_correcting_a_new_address_ends_the_link_to_the_mistyped_one(shop, server, ann):
    for address in ("typo@example.org", NEW):
        ann.post("/change-address", email=address, password=PASSWORD)
        shop.send()
    assert [shop.visitor().use(mail).status_code for mail in server.mails[1:]] == [410, 302]
    assert ann.email == NEW


def test_whoever_owns_a_mistyped_address_cannot_take_the_account(shop, server, ann):
    ann.post("/change-address", email=NEW, password=PASSWORD)
    shop.send()
    [mail] = server.to(NEW)
    for stranger in (shop.visitor(), shop.customer("bob@example.com")):
        page = stranger.open(mail.link)
        assert (NEW in text_of(page), ANN in page.text) == (True, False)
        assert [stranger.use(mail, guess).status_code for guess in ("", OTHER_PASSWORD)] == [200, 200]
    assert ann.email == ANN
    assert ann.post("/link", t=mail.token).status_code == 302
    assert ann.email == NEW


@pytest.mark.parametrize("where", ["account", "link"])
def test_a_change_of_address_is_shown_and_can_be_cancelled(shop, server, ann, where):
    ann.post("/change-address", email=NEW, password=PASSWORD)
    shop.send()
    [mail] = server.to(NEW)
    assert NEW in text_of(ann.open("/"))
    for _ in range(2):
        done = ann.post("/change-address/cancel") if where == "account" else ann.post("/link", t=mail.token, cancel=1)
        page = text_of(ann.follow(done))
        assert ("is cancelled" in page, NEW in page) == (True, False)
    assert (ann.use(mail).status_code, ann.email, shop.events.count("move_cancelled")) == (410, ANN, 1)


def test_an_old_link_does_not_claim_to_cancel_a_newer_change(shop, server, ann):
    for address in (NEW, "other@example.com"):
        ann.post("/change-address", email=address, password=PASSWORD)
        shop.send()
    assert ann.post("/link", t=server.to(NEW)[0].token, cancel=1).status_code == 410
    assert "other@example.com" in text_of(ann.open("/"))


def test_asking_again_for_an_address_that_has_been_taken_mails_nothing(shop, server, ann):
    ann.post("/change-address", email=NEW, password=PASSWORD)
    shop.send()
    shop.customer(NEW)
    shop.skip(61)
    ann.post("/change-address", email=NEW, password=PASSWORD)
    ann.post("/change-address/resend")
    shop.send()
    assert len(server.to(NEW)) == 2


def test_every_former_address_is_told_though_its_notice_was_greylisted(shop, server, ann):
    for address, replies in ((NEW, ["451 4.7.1 greylisted"]), ("third@example.org", [])):
        ann.post("/change-address", email=address, password=PASSWORD)
        shop.send()
        ann.use(server.to(address)[0])
        server.script.extend(replies)
        shop.send()
    shop.skip(60)
    shop.send()
    assert "not_sent" in shop.outcomes
    assert all("no longer signs in" in server.to(address)[-1].text for address in (ANN, NEW))


@pytest.mark.parametrize("path", ["/delete-account", "/change-password", "/change-address", "/logout-everywhere"])
def test_a_form_left_open_does_not_act_on_the_next_account(shop, ann, path):
    shop.customer(NEW)
    ann.open(path)
    form = {"csrf_token": ann.csrf(), "current_password": PASSWORD, "password": PASSWORD, "email": "x@example.org"}
    ann.sign_in(NEW)
    events = shop.events
    assert "send it again" in text_of(ann.open(path, method="POST", data=form))
    assert (ann.email, shop.events) == (NEW, events)
    assert ann.post(path, **form | {"csrf_token": ann.csrf()}).status_code == 302


def test_sign_out_here_or_everywhere(shop, ann):
    phone, tablet = shop.visitor(), shop.visitor()
    phone.sign_in(ANN)
    tablet.sign_in(ANN)
    copied = tablet.client.get_cookie("__Host-shopdoor", "shop.example.com").value
    tablet.open("/logout")
    assert tablet.email == ANN
    tablet.post("/logout")
    tablet.client.set_cookie("__Host-shopdoor", copied, domain="shop.example.com")
    assert (tablet.email, phone.email) == (None, ANN)
    ann.post("/logout-everywhere")
    assert (ann.email, phone.email) == (None, None)


def test_a_sign_in_lasts_thirty_days(shop, ann):
    shop.skip(30 * 86400 - 60)
    assert ann.email == ANN
    shop.skip(60)
    assert ann.email is None


def test_a_new_sign_in_ends_the_browsers_earlier_one(shop):
    ann, admin = shop.customer(ANN), shop.admin()
    ann.sign_in(ANN)
    admin.post("/admin/login", email=ADMIN, password=PASSWORD)
    assert (ann.email, shop.column("SELECT count(*) FROM signins")) == (ANN, [2])


def test_no_password_is_hashed_inside_a_write_transaction(shop, server, monkeypatch):
    from argon2 import PasswordHasher

    hashed = []
    for name in ("hash", "verify"):
        method = getattr(PasswordHasher, name)

        def spy(*args, original=method):
            with closing(sqlite3.connect(shop.home.db.path, timeout=0)) as other:
                hashed.append(other.execute("BEGIN IMMEDIATE"))
            return original(*args)

        monkeypatch.setattr(PasswordHasher, name, spy)
    customer = shop.customer(ANN)
    assert customer.sign_in(ANN).status_code == 302
    assert customer.post("/change-password", current_password=PASSWORD, password=OTHER_PASSWORD).status_code == 302
    assert len(hashed) == 4


def test_a_cut_link_to_a_new_address_leads_to_the_change_first(shop, server, ann):
    ann.post("/change-address", email=NEW, password=PASSWORD)
    shop.send()
    page = shop.visitor().open(server.to(NEW)[0].link[:-3])
    assert re.findall(r'class="(button[^"]*)" href="([^"]+)"', page.text) == [
        ("button quiet", "/change-address"),
        ("button quiet", "/new-link"),
    ]


@pytest.mark.parametrize(("path", "resumes"), [("/logout-everywhere",) * 2, ("/change-address/cancel", "/")])
def test_a_button_pressed_after_the_sign_in_ended_says_so_and_leads_back_to_it(shop, ann, path, resumes):
    ann.open("/")
    shop.admin().post("/admin/customers/1/end")
    page = ann.follow(ann.post(path))
    assert "nothing was done" in text_of(page)
    assert ann.open(**form_of(page, email=ANN, password=PASSWORD)).location == resumes


@pytest.mark.parametrize("label", ["Cancel the change", "Send it again"])
def test_a_button_in_a_restored_tab_asks_to_be_pressed_again(shop, ann, label):
    ann.post("/change-address", email=NEW, password=PASSWORD)
    page = ann.open("/")
    ann.client.delete_cookie("__Host-shopdoor-forms", domain="shop.example.com")
    page = ann.open(**form_of(page, holding=label))
    assert "open too long" in text_of(page)
    assert 'class="notice"' in ann.follow(ann.open(**form_of(page, holding=label))).text


@pytest.mark.parametrize("path", ["/change-password", "/change-address", "/delete-account"])
def test_a_page_that_asks_for_the_password_offers_a_reset(ann, path):
    assert f'value="{ANN}"' in click(ann, ann.open(path), "Forgot your password").text


def test_a_new_password_says_that_it_cancels_a_waiting_change(shop, server, ann):
    ann.post("/change-address", email=NEW, password=PASSWORD)
    shop.ask(ANN)
    shop.send()
    for path in ("/change-password", server.to(ANN)[-1].link):
        assert re.search(f"cancels .*{NEW}", text_of(ann.open(path)))


@pytest.mark.parametrize("terms", ["", "https://shop.example.com/terms"])
def test_creating_the_account_accepts_the_terms_if_there_are_any(shop, server, terms):
    shop.configure(terms_url=terms)
    shop.ask(ANN)
    shop.send()
    assert ("accept the terms" in text_of(shop.visitor().open(server.mails[0].link))) == bool(terms)
    shop.visitor().use(server.mails[0])
    assert bool(export_person(shop.home, ANN)["account"]["terms_accepted_at"]) == bool(terms)


def test_cancelling_too_late_says_that_the_address_is_changed(shop, server, ann):
    ann.post("/change-address", email=NEW, password=PASSWORD)
    shop.send()
    page = ann.open("/")
    shop.visitor().use(server.to(NEW)[-1])
    assert "address is changed" in text_of(ann.follow(ann.open(**form_of(page, holding="Cancel"))))


def test_a_shared_browser_is_known_for_each_of_its_customers(shop, ann):
    shop.customer(NEW)
    ann.post("/logout")
    ann.sign_in(NEW)
    ann.post("/logout")
    for number in range(30):
        shop.visitor().sign_in(f"guess{number}@example.com", "wrong")
    assert (shop.visitor().sign_in(ANN).status_code, ann.sign_in(ANN).status_code) == (429, 302)
