"""Waiting for a mail, and asking for it again."""

import re

import pytest

from tests.support.shop import PASSWORD, click, form_of, text_of

ANN, NEW = "ann@example.com", "new@example.org"


def test_a_clock_stepping_back_between_request_and_run_sends_one_mail(shop, server):
    shop.configure(resend_cooldown=1)
    shop.ask(ANN)
    for seconds in (-5, 6, 6):
        shop.skip(seconds)
        shop.send()
    assert (len(server.mails), shop.alerts) == (1, [])


def test_check_your_mail_offers_to_resend_or_correct(shop):
    visitor = shop.visitor()
    response = visitor.post("/signup", email=ANN)
    assert "example" not in str(response.headers)
    page = visitor.follow(response)
    assert re.search(f"{ANN}.*Send it again.*takes a minute.*Wrong email address", text_of(page))
    assert f'value="{ANN}"' in visitor.open("/signup?correct").text
    assert ANN not in shop.visitor().open("/signup").text + shop.visitor().open("/check-mail").text


@pytest.mark.parametrize("path", ["/signup", "/change-address"])
@pytest.mark.parametrize("opened", [False, True])
def test_send_it_again_waits_out_the_cooldown_unless_the_link_is_opened(shop, server, path, opened):
    visitor = shop.customer(ANN)
    page = visitor.follow(visitor.post(path, email=NEW, password=PASSWORD))
    shop.send()
    shop.skip(1)
    assert 'class="notice"' in visitor.follow(visitor.open(**form_of(page, holding="Send it again"))).text
    shop.send()
    [first] = server.to(NEW)
    shop.skip(1)
    if opened:
        visitor.open(first.link)
    shop.skip(60)
    shop.send()
    assert [mail.link for mail in server.to(NEW)] == [first.link] * (1 if opened else 2)


@pytest.mark.parametrize("fate", ["cleared away", "deleted", "active"])
def test_get_a_new_link_always_mails_one(shop, server, fate):
    if fate != "cleared away":
        ann = shop.customer(ANN)
    shop.ask(ANN)
    shop.send()
    old = server.mails[-1]
    if fate == "deleted":
        ann.post("/delete-account", password=PASSWORD)
    for _ in range(2):  # nothing is cleared away until the clock has kept to its new time
        shop.skip(9 * 86400)
        shop.send()
    assert len(shop.sql("SELECT * FROM accounts")) == (fate == "active")
    visitor = shop.visitor()
    for link in (old.link, old.link[:-3]):
        sent = len(server.mails)
        visitor.open(**form_of(click(visitor, visitor.open(link), "Get a new link"), email=ANN))
        shop.send()
        assert visitor.use(server.mails[sent]).status_code == 302
    assert "Change email address" in text_of(visitor.open(old.link[:-3]))


def test_forgot_password_offers_an_account(shop):
    visitor = shop.visitor()
    assert "Create an account" in text_of(visitor.open("/forgot-password"))
    page = visitor.follow(visitor.post("/forgot-password", email=ANN))
    assert f'value="{ANN}"' in click(visitor, page, "Create an account").text


def test_the_typed_address_does_not_stay_for_the_next_person(shop):
    ann = shop.customer(ANN)
    ann.post("/forgot-password", email=NEW)
    ann.post("/logout")
    assert NEW not in ann.open("/check-mail").text + ann.open("/signup?correct").text
    ann.sign_in(ANN)
    ann.post("/change-address", email=NEW, password=PASSWORD)
    shop.skip(31 * 86400)
    assert NEW not in ann.open("/check-mail").text + ann.open("/signup?correct").text


def test_get_a_new_link_within_the_cooldown_is_mailed_after_it(shop, server):
    for path in ("/signup", "/new-link"):
        shop.visitor().post(path, email=ANN)
        shop.send()
        shop.skip(5)
    shop.skip(60)
    shop.send()
    assert len(server.mails) == 2
