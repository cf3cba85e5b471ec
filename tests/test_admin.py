"""The admin's pages and actions. test_cards.py has what they say of each mail."""

import re
from datetime import UTC, datetime

import pytest

from tests.support.cards import Page
from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, text_of

ANN, NEW = "ann@example.com", "new@example.com"
PAGES = ["/admin/", "/admin/unknown", "/admin/customers", "/admin/customers/1", "/admin/audit"]
PAGES += ["/admin/customers/1/move", "/admin/second-factor"]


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
    assert [admin.open(path).status_code for path in PAGES] == [200] * len(PAGES)
    assert admin.email is None
    assert admin.open("/admin/customers/1/disable", method="POST").status_code == 302
    assert customer.email == ADMIN, "nothing happens without the CSRF token"
    shop.skip(8 * 3600)
    assert admin.open("/admin/").status_code == 302


def test_the_admins_cookies_stay_on_the_admins_path(make_shop):
    shop = make_shop(base_url="https://shop.example.com/account")
    admin = shop.admin()
    assert {cookie.path for cookie in admin.client._cookies.values()} == {"/account/admin"}


def test_the_unknown_page_says_who_what_when_and_what_next(shop, server):
    lose_one(shop, server)
    admin = shop.admin()
    page = text_of(admin.open("/admin/unknown"))
    for fact in (ANN, "Signup confirmation", "14:02:", server.mails[0].id, "Another try is due at 14:07"):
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


def test_a_sign_in_leads_to_the_page_that_was_wanted(make_shop):
    shop = make_shop("prefixed", base_url="https://shop.example.com/account")
    shop.admin()
    admin = shop.visitor()
    admin.open("/admin/audit?event=erased")
    landed = [admin.post("/admin/login", email=ADMIN, password=PASSWORD).location for _ in range(2)]
    assert landed == ["/account/admin/audit?event=erased", "/account/admin/"]


def test_only_a_tab_is_answered(shop):
    admin = shop.admin()
    for path in ("/admin/", "/admin/login"):
        answers = [admin.open(path, headers={"Sec-Fetch-Dest": to}) for to in ("document", "empty", "iframe", "object")]
        assert [(each.status_code, "csrf_token" in each.text) for each in answers] == [(200, True), *[(403, False)] * 3]
        assert admin.open(path, headers={"Service-Worker-Navigation-Preload": "true"}).status_code == 403


def test_a_token_from_elsewhere_is_no_good_even_with_its_cookie(shop):
    shop.ask(ANN)
    admin, other = shop.admin(), shop.visitor()
    token, where = other.csrf("/admin/"), {"domain": "shop.example.com", "path": "/admin"}
    planted = other.client.get_cookie("__Secure-shopdoor-admin-forms", **where)
    admin.client.set_cookie(planted.key, planted.value, **where)
    page = admin.follow(admin.open("/admin/customers/1/disable", method="POST", data={"csrf_token": token}))
    assert "nothing was done" in page.text and "disabled" not in shop.events


def test_a_removed_admin_is_out_until_added_again(shop):
    admin = shop.admin()
    assert [shop.cli("admin", "remove", ADMIN, "--yes").returncode for _ in range(2)] == [0, 1]
    assert admin.open("/admin/").status_code == 302
    assert admin.post("/admin/login", email=ADMIN, password=PASSWORD).status_code == 200
    assert shop.admin().open("/admin/").status_code == 200


def listed(page):
    return re.findall(r'<li>\s*<a href="[^"]+">(.*?)</a>', page.text)


def test_finding_customers(shop):
    for email in (ANN, "jo_1985@example.org", "joanna@xn--bcher-kva.example"):
        shop.ask(email)
    shop.ask("anna.stranger@example.com", signup=False)
    shop.sql("UPDATE accounts SET state = 'disabled', external_id = '1985' WHERE id = 1")
    admin, jo, joanna = shop.admin(), "jo_1985@example.org", "joanna@bücher.example"

    def search(text, **fields):
        return admin.follow(admin.post("/admin/customers", email=text, **fields))

    assert listed(admin.open("/admin/customers")) == [joanna, jo, ANN]
    assert [listed(search(text)) for text in (" ANN", "o_", "%", "\0", "@Bücher.", "1985")] == [
        [joanna, ANN], [jo], [], [], [joanna], [ANN, jo]
    ]  # fmt: skip
    assert [listed(search(text, state="disabled")) for text in ("", "jo")] == [[ANN], []]
    for text in (joanna, *shop.column("SELECT public_id FROM accounts WHERE id = 3")):
        page = search(text)
        assert f"<h1>{joanna}</h1>" in page.text and "xn--" not in page.text
    assert shop.events.count("searched") == 9


def test_the_list_of_customers_has_pages(shop):
    for number in range(30):
        shop.ask(f"c{number}@example.com")
    admin = shop.admin()
    posted = admin.post("/admin/customers", email="example")
    first = admin.follow(posted)
    second = admin.open(re.search(r'href="([^"]+)">Older', first.text)[1].replace("&amp;", "&"))
    assert "example" not in posted.location and listed(admin.open(posted.location)) == listed(first)
    assert listed(first) + listed(second) == [f"c{number}@example.com" for number in reversed(range(30))]
    assert "Older customers" not in second.text


def test_an_address_with_no_account(shop):
    admin = shop.admin()
    assert Page(admin.follow(admin.post("/admin/customers", email=ANN))).summary.startswith(
        "There is no account for this address"
    )
    shop.ask(ANN, signup=False)
    assert (
        "A password reset was asked for at 14:02"
        in Page(admin.follow(admin.post("/admin/customers", email=ANN))).summary
    )


def test_looking_at_a_customer_pushes_nothing_off_their_page(shop):
    shop.customer(ANN)
    admin = shop.admin()
    assert len({text_of(admin.open("/admin/customers/1")) for _ in range(12)}) == 1


def test_a_customer_who_lost_their_mailbox_keeps_their_id(shop, server):
    old_browser, admin, browser = shop.customer(ANN), shop.admin(), shop.visitor()
    shop_id = old_browser.open("/session").json["id"]
    for email in ("typo@example.com", NEW):
        assert "A new mail is due now" in Page(admin.follow(admin.post("/admin/customers/1/move", email=email))).notice
        shop.send()
    assert (old_browser.email, browser.open(server.to("typo@example.com")[0].link).status_code) == (ANN, 410)
    [mail] = server.to(NEW)
    page = browser.open(mail.link)
    assert NEW in page.text and ANN not in page.text
    assert browser.use(mail, OTHER_PASSWORD).status_code == 302
    assert (browser.email, browser.open("/session").json["id"], old_browser.email) == (NEW, shop_id, None)
    tried = [(NEW, OTHER_PASSWORD), (NEW, PASSWORD), (ANN, OTHER_PASSWORD)]
    assert [shop.visitor().sign_in(*each).status_code for each in tried] == [302, 200, 200]
    shop.send()
    assert "address was changed" in server.to(ANN)[-1].message["Subject"]
    assert shop.sql("SELECT event, admin_id FROM audit WHERE event IN ('recovery_asked', 'moved') ORDER BY id")[1:] == [
        ("recovery_asked", 1),
        ("moved", None),
    ]


def test_a_move_is_refused_with_its_reason(shop):
    shop.customer(ANN)
    shop.customer(NEW)
    admin = shop.admin()
    admin.post("/admin/customers/2/disable")
    for account, email, why in [
        (1, NEW, "Another customer has that address"),
        (1, ANN.upper(), "other than the present one"),
        (1, "ann", "Enter an email address like"),
        (2, "free@example.com", "This account is disabled"),
    ]:
        assert why in admin.post(f"/admin/customers/{account}/move", email=email).text
    assert "recovery_asked" not in shop.events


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
    assert "This account is disabled" in Page(admin.follow(admin.post("/admin/customers", email=ANN))).summary
    admin.post("/admin/customers/1/enable")
    assert customer.sign_in(ANN).status_code == 302
    assert {"link_sent", "access_ended", "disabled", "enabled", "searched", "viewed"} <= set(
        shop.column("SELECT event FROM audit WHERE admin_id = 1 AND account_id = 1")
    )


def test_enabling_an_old_signup_neither_confirms_nor_loses_it(shop):
    shop.ask(ANN)
    for action in ("disable", "enable"):
        shop.skip(30 * 86400)
        shop.admin().post(f"/admin/customers/1/{action}")
    shop.send()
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
    assert rows(f"before={'9' * 30}") == 25
    for query in ("account=x", "until=9999-12-31", "until=soon"):
        assert rows(query) == 0 and 'role="alert"' in admin.open(f"/admin/audit?{query}").text


def test_the_audit_filter_takes_an_address_or_the_shops_id_and_keeps_them_out_of_the_url(shop):
    shop.ask(ANN)
    admin = shop.admin()
    for name in (ANN.upper(), *shop.column("SELECT public_id FROM accounts"), "#1"):
        assert admin.post("/admin/audit", account=name, admins="on").location == "/admin/audit?account=1&admins=on"
    assert "No one customer has that" in admin.post("/admin/audit", account=NEW).text


def test_both_searches_know_an_imported_id_and_the_new_address_of_a_waiting_move(shop):
    for email in (ANN, "bob@example.com"):
        shop.customer(email)
    shop.sql("UPDATE accounts SET external_id = '1' WHERE id = 2")
    admin = shop.admin()
    admin.post("/admin/customers/2/move", email=NEW)
    for text in ("1", NEW):
        assert admin.post("/admin/audit", account=text).location == "/admin/audit?account=2"
    assert admin.post("/admin/customers", email=NEW).location == "/admin/customers/2"
    assert "No one customer" in admin.post("/admin/audit", account="2").text


def test_the_overview_shows_counts_and_a_chart(shop, server):
    shop.skip(-8 * 86400)
    shop.customer("old@example.com")
    shop.skip(8 * 86400)
    shop.ask("stranger@example.com", signup=False)
    lose_one(shop, server)
    shop.customer("bob@example.com")
    page = shop.admin().open("/admin/")
    assert re.search(
        "Customers 2.*New this week 1.*Unconfirmed 1.*Asked for 3.*Accepted 2.*Not sent 0.*Unknown 1.*Links used 2",
        text_of(page),
    )
    assert not re.search("intent|lease", text_of(page), re.I)
    assert "5 Mar: 1 accepted, 0 not sent, 1 unknown" in page.text


def test_a_customers_export_has_the_address_that_they_asked_for(make_shop):
    shop = make_shop("today")
    shop.customer(ANN).post("/change-address", email=NEW, password=PASSWORD)
    assert f'"new_email": "{NEW}"' in shop.cli("export", ANN).stdout
