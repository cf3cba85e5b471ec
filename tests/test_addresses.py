"""Email addresses, as people type and paste them."""

import pytest
from email_validator import validate_email
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shopdoor import addresses
from shopdoor.addresses import clean_address, suggestion
from shopdoor.errors import Problem
from tests.support.shop import click

ANN = "ann@example.com"


@pytest.mark.parametrize(
    ("spellings", "stored"),
    [
        ([" Ann@Example.COM\t", "ann@example.com", "ANN@EXAMPLE.COM"], "Ann@example.com"),
        (["o'neil+shop@example.com"], "o'neil+shop@example.com"),
        (
            ['"Lee, Ann" <ann@example.com>', "MAILTO:ann%40example.com?subject=x", "\u202a\ufeffann@example.com\u200b"],
            ANN,
        ),
        (["ann@example.com <mailto:ann@example.com>", "<ann@example.com>\xa0"], ANN),
        (["\uff41\uff4e\uff4e\uff20\uff45xample\u3002\uff43\uff4f\uff4d\u3000"], ANN),
        (["ann@straße.example.org"], "ann@xn--strae-oqa.example.org"),
        (
            ["ann@bücher.example.org", "ANN@BÜCHER.example.org", "ann@xn--bcher-kva.example.org"],
            "ann@xn--bcher-kva.example.org",
        ),
    ],
)
def test_one_account_for_each_address_and_mail_to_the_stored_spelling(shop, server, spellings, stored):
    for typed in spellings:
        assert shop.visitor().post("/signup", email=typed).status_code == 302
        shop.send()
        shop.skip(61)
    assert shop.column("SELECT email FROM accounts") == [stored]
    assert [(mail.to, mail.message["To"]) for mail in server.mails] == [(stored, stored)] * len(spellings)


@pytest.mark.parametrize(
    "typed",
    [
        *["", "ann", "ann@", "ann@example", "a b@example.com", "a@b.com, C <c@d.com>", "a@b.com,c@d.com"],
        *["ann@example.com\r\nBcc: x@example.com", "a\nn@example.com", "a\0@example.com", '"><script>@example.com'],
        *["m\u0131ke@example.com", "\u212aim@example.com", "=?utf-8?q?x?=@example.com", "a" * 300 + "@example.com"],
    ],
)
def test_a_malformed_address_gets_a_plain_message(shop, typed):
    page = shop.visitor().post("/signup", email=typed)
    assert page.status_code == 200
    assert 'id="email-error">Enter an email address' in page.text
    assert "<script>@" not in page.text
    assert shop.sql("SELECT * FROM accounts") == []


def test_whatever_the_form_accepts_the_transport_can_send(shop, server):
    accepted = set()

    @settings(max_examples=150, derandomize=True, database=None, deadline=None)
    @given(st.emails() | st.builds("{}@{}.org".format, st.text("aZ.'+=?%|/\"\\ é\n", max_size=6), st.text(max_size=4)))
    def ask(typed):
        try:
            address = clean_address(typed)
        except Problem:
            return
        assert clean_address(address) == address
        shop.ask(address)
        accepted.add(address.lower())

    ask()
    shop.send()
    assert len(accepted) > 30
    assert {mail.to.lower() for mail in server.mails} == accepted


def test_the_shop_can_fill_in_the_address(shop):
    assert 'value="a&#34;+b@example.com"' in shop.visitor().open("/signup?email=a%22%2Bb@example.com").text


def test_a_slip_in_a_well_known_domain_gets_a_suggestion(shop):
    visitor = shop.visitor()
    page = visitor.follow(visitor.post("/signup", email="Ann@gmial.com"))
    assert 'value="Ann@gmail.com"' in click(visitor, page, "Did you mean gmail.com").text
    slips = {"gmail.con": "gmail.com", "gnail.com": "gmail.com", "hotmail.co": "hotmail.com", "yaho.com": "yahoo.com"}
    assert {slip: suggestion(f"a@{slip}")[2:] for slip in slips} == slips
    real = ["gmail.com", "ymail.com", "mail.com", "hotmail.no", "yahoo.com.au", "gmx.at", "acme.com", "example.com"]
    assert [domain for domain in real if suggestion(f"a@{domain}")] == []


@given(st.from_regex(addresses._PLAIN, fullmatch=True).filter(lambda address: len(address) < 64))
@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
def test_a_plain_address_is_taken_as_the_full_check_would_take_it(address):
    assert validate_email(address, check_deliverability=False).ascii_email == address
