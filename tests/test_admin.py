"""The admin's pages, and the sentences that explain each copy."""

import re
from datetime import UTC, datetime

import pytest

from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, free_port, text_of

ANN = "ann@example.com"
PAGES = ["/admin/", "/admin/unknown", "/admin/customers", "/admin/customers/1", "/admin/audit"]


@pytest.fixture
def shop(shop):
    """At 14:02 on some day, so that the sentences can be spelt out."""
    shop.offset = int(datetime(2030, 3, 5, 14, 2, tzinfo=UTC).timestamp() * 1000) - shop.now()
    return shop


def lose_one(shop, server):
    server.script.append("drop")
    shop.ask(ANN)
    shop.send()


def test_only_an_admin_gets_in(shop):
    customer = shop.customer(ADMIN)
    stolen = customer.client.get_cookie("__Host-shopdoor", "shop.example.com").value
    customer.client.set_cookie("__Secure-shopdoor-admin", stolen, domain="shop.example.com", path="/admin")
    for path in PAGES:
        assert customer.open(path).location == "/admin/login"
    assert customer.post("/admin/customers/1/disable").location == "/admin/login"
    assert customer.post("/admin/login", email=ADMIN, password=PASSWORD).status_code == 200

    admin = shop.admin()
    assert [admin.open(path).status_code for path in PAGES] == [200] * 5
    assert admin.email is None
    assert admin.open("/admin/customers/1/disable", method="POST").status_code == 302
    assert customer.email == ADMIN, "nothing happens without the CSRF token"
    shop.skip(8 * 3600)
    assert admin.open("/admin/").status_code == 302


def test_the_admins_cookies_stay_on_the_admins_path(make_shop):
    shop = make_shop(base_url="https://shop.example.com/account")
    admin = shop.admin()
    assert [cookie.path for cookie in admin.client._cookies.values()] == ["/account/admin"] * 2


def test_the_unknown_page_says_who_what_when_and_what_next(shop, server):
    lose_one(shop, server)
    admin = shop.admin()
    page = text_of(admin.open("/admin/unknown"))
    for fact in (ANN, "Signup confirmation", "14:02:", server.mails[0].id, "the same link again at 14:07"):
        assert fact in page
    assert not any(server.mails[0].token in admin.open(path).text for path in PAGES)


def test_unsettled_come_first_and_pages_follow(shop, server):
    server.fate = lambda recipient: "drop"
    for number in range(30):
        shop.ask(f"c{number}@example.com")
    shop.send()
    admin = shop.admin()
    admin.post("/admin/unknown/30/dismiss")
    first, second = (text_of(admin.open(f"/admin/unknown?page={page}")) for page in (1, 2))
    assert (first.count("Unsettled"), "Next page" in first) == (25, True)
    assert re.findall(r"Unsettled|Settled", second) == ["Unsettled"] * 4 + ["Settled"]


@pytest.mark.parametrize(("decision", "copies"), [("resubmit", 2), ("dismiss", 1)])
def test_a_decision_acts_once(shop, server, decision, copies):
    lose_one(shop, server)
    admin = shop.admin()
    for _ in range(2):
        admin.post(f"/admin/unknown/1/{decision}")
        shop.send()
        assert len(server.mails) == copies
    shop.skip(1000)
    shop.send()
    assert [mail.link for mail in server.mails] == [server.mails[0].link] * copies
    assert shop.column("SELECT event FROM audit WHERE intent_id AND admin_id") == shop.resolutions


def test_explanation_of_two_copies(shop, server):
    lose_one(shop, server)
    assert shop.explanation(ANN).startswith(
        "The mail server never confirmed the first try at 14:02, so it may or may not have arrived. "
        "Unless it turns out to have arrived, we send the same link again at 14:07."
    )
    shop.skip(301)
    shop.send()
    assert shop.explanation(ANN).startswith(
        "The mail server never confirmed the first try at 14:02, so we sent it again at 14:07. "
        "Both copies carry the same link."
    )
    shop.visitor().open(server.mails[0].link)
    shop.visitor().use(server.mails[0])
    timeline = text_of(shop.admin().open("/admin/customers/1")).partition("Timeline")[2]
    assert re.search("signup form.*unknown, because.*took it.*Q00002.*last opened.*Confirmed the account", timeline)


def test_explanation_of_an_opened_link(shop, server):
    lose_one(shop, server)
    shop.visitor().open(server.mails[0].link)
    assert "but the link was opened, so the mail did arrive" in shop.explanation(ANN)


def test_explanation_of_no_account(shop):
    assert shop.explanation(ANN).startswith("There is no account for this address, so it gets no reset link.")
    shop.ask(ANN, signup=False)
    assert "no account" in shop.explanation(ANN)
    assert "A password reset was asked for at 14:02" in shop.explanation(ANN)
    assert shop.events.count("searched") == 3


def test_explanation_of_asking_twice_and_then_too_often(shop):
    for _ in range(2):
        shop.ask(ANN)
        shop.send()
    assert "asked for twice, last at 14:02; requests that come close together share one mail" in shop.explanation(ANN)
    shop.skip(120)
    shop.ask(ANN)
    shop.send()
    assert "asked for again, so another mail followed at 14:04. Both copies carry the same link." in shop.explanation(
        ANN
    )
    for _ in range(2):
        shop.skip(120)
        shop.ask(ANN)
        shop.send()
    assert "limit of 3 mails an hour and 6 a day, so the next one leaves at 15:02" in shop.explanation(ANN)


def test_explanation_of_the_signup_cap(shop):
    shop.configure(signup_mails_per_hour=1)
    shop.ask("bob@example.com")
    shop.ask(ANN)
    shop.send()
    assert "hourly limit on signup mail" in shop.explanation(ANN)


def test_explanation_of_a_refusal(shop, server):
    server.refusals[ANN] = "450 later"
    shop.ask(ANN)
    shop.send()
    assert shop.explanation(ANN).endswith("because the mail server asked us to try later. We try again at 14:02.")
    server.refusals[ANN] = "550 5.1.1 unknown"
    shop.skip(60)
    shop.send()
    assert (
        shop.explanation(ANN) == "The try at 14:03 was refused, because the address does not exist or cannot take mail."
    )


def test_explanation_of_a_stopped_sender_then_an_outage_then_expiry(shop):
    shop.ask(ANN)
    assert "the shop's sender is not running" in shop.explanation(ANN)
    shop.configure(smtp_port=free_port())
    shop.send()
    assert "waiting because the connection was refused" in shop.explanation(ANN)
    shop.skip(86400)
    shop.send()
    assert "expired at 14:02 before it could be mailed" in shop.explanation(ANN)


def test_explanation_of_two_different_links(shop):
    for seconds in (0, 23 * 3600):
        shop.skip(seconds)
        shop.ask(ANN)
        shop.send()
    assert "An earlier mail, from 14:02 on 5 Mar, has an older link that works until 14:02." in shop.explanation(ANN)
    shop.visitor().use(shop.server.mails[0])
    assert shop.explanation(ANN).endswith("The link in an earlier mail was used at 13:02, which ended this one.")


def test_explanation_of_a_resubmission_that_is_first_refused(shop, server):
    lose_one(shop, server)
    server.script.append("451 4.3.0 later")
    shop.skip(301)
    shop.send()
    assert "so we chose to try again. We try again at 14:07." in text_of(shop.admin().open("/admin/unknown"))
    shop.skip(60)
    shop.send()
    assert "at 14:02, so we sent it again at 14:08. Both copies carry the same link." in shop.explanation(ANN)


def test_explanation_of_two_copies_of_a_notice(shop, server):
    shop.customer(ANN).post("/change-password", current_password=PASSWORD, password=OTHER_PASSWORD)
    server.script.append("drop")
    shop.send()
    assert "we send the same notice again at 14:07" in text_of(shop.admin().open("/admin/unknown"))
    shop.skip(301)
    shop.send()
    assert shop.explanation(ANN).endswith(
        "There was also a notice of a changed password. "
        "The mail server never confirmed the first try at 14:02, so we sent it again at 14:07."
    )


def test_explanation_of_a_request_that_outwaited_its_link(shop):
    shop.customer(ANN)
    for seconds in (3600, 120, 120, 120):
        shop.skip(seconds)
        shop.ask(ANN)
        shop.send()
    shop.skip(3600)
    shop.send()
    assert "4 times, last at 15:08, but it ended before another mail could go" in shop.explanation(ANN)


def test_explanation_of_a_broken_template(shop):
    (shop.path / "templates/mail").mkdir()
    (shop.path / "templates/mail/verify.txt").write_text("{{ lnk }}")
    shop.ask(ANN)
    shop.send()
    assert "the shop's template for it is broken" in shop.explanation(ANN)


def test_explanation_of_a_refused_new_address(shop, server):
    server.refusals["new@example.com"] = "550 5.1.1 unknown"
    shop.customer(ANN).post("/change-address", email="new@example.com", password=PASSWORD)
    shop.send()
    assert "for the new address, not this one. The try at 14:02 was refused" in shop.explanation(ANN)
    assert '"new_email": "new@example.com"' in shop.cli("export", ANN).stdout


def test_an_admins_order_does_not_wait_for_the_signup_cap(shop, server):
    shop.configure(unknown_policy="hold", signup_mails_per_hour=1)
    lose_one(shop, server)
    shop.skip(301)
    shop.ask(ANN)
    shop.send()
    shop.admin().post("/admin/unknown/1/resubmit")
    shop.send()
    assert len(server.mails) == 2


def test_actions_on_a_customer(shop, server):
    customer, admin = shop.customer(ANN), shop.admin()
    for _ in range(2):
        admin.post("/admin/customers/1/send")
        shop.send()
    assert len(server.mails) == 2
    admin.post("/admin/customers/1/end")
    assert (customer.email, customer.open(server.mails[1].link).status_code) == (None, 410)

    customer.sign_in(ANN)
    admin.post("/admin/customers/1/disable")
    assert (customer.email, customer.sign_in(ANN).status_code) == (None, 200)
    assert "disabled" in shop.explanation(ANN)
    admin = shop.admin()
    admin.post("/admin/customers/1/enable")
    assert customer.sign_in(ANN).status_code == 302
    assert {"link_sent", "access_ended", "disabled", "enabled", "searched", "viewed"} <= set(
        shop.column("SELECT event FROM audit WHERE admin_id = 1 AND account_id = 1")
    )


def test_enabling_confirms_no_signup(shop):
    shop.ask(ANN)
    for action in ("disable", "enable"):
        shop.admin().post(f"/admin/customers/1/{action}")
    assert shop.column("SELECT state FROM accounts") == ["unconfirmed"]


def test_audit_filters_and_paging(shop):
    shop.ask(ANN)
    shop.skip(2 * 86400)
    for number in range(30):
        shop.ask(f"c{number}@example.com")
    admin = shop.admin()

    def rows(query):
        return admin.open(f"/admin/audit?{query}").text.count("<li>") - (
            "No events" in admin.open(f"/admin/audit?{query}").text
        )

    assert [rows(query) for query in ("account=1", "until=2030-03-06", "admins=on", "event=erased")] == [1, 1, 2, 0]
    older = re.search(r'href="/admin/audit\?([^"]+)">Older', admin.open("/admin/audit?event=signup_asked").text)
    assert (rows("event=signup_asked"), rows(older[1].replace("&amp;", "&"))) == (25, 6)
    assert rows(f"account=x&until=9999-12-31&before={'9' * 30}") == 25


def test_the_overview_shows_counts_and_a_chart(shop, server):
    lose_one(shop, server)
    shop.customer("bob@example.com")
    page = shop.admin().open("/admin/")
    assert re.search("Mail is flowing.*Intents 2.*Accepted 1.*Not sent 0.*Unknown 1.*Redeemed 1", text_of(page))
    assert "5 Mar: 1 accepted, 0 not sent, 1 unknown" in page.text
