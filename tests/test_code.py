"""The code: a second way to open a link, in the tab that asked for it."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from shopdoor.accounts import customers
from shopdoor.outbox import intents
from tests.support.http import Browser
from tests.support.shop import OTHER_PASSWORD, PASSWORD, form_of, free_port, text_of

ANN, NEW = "ann@example.com", "new@example.org"


def ask(shop, path="/signup", email=ANN, address="203.0.113.9"):
    visitor = shop.visitor(address)
    visitor.post(path, email=email)
    shop.send()
    return visitor


def wrong(mail):
    return f"{(int(mail.code) + 1) % 10**8:08}"


def is_refused(page):
    return page.status_code == 200 and 'id="code-error"' in page.text


@pytest.mark.parametrize("path", ["/signup", "/forgot-password"])
def test_a_signup_or_a_reset_ends_signed_in_where_it_began(shop, server, path):
    if path == "/forgot-password":
        shop.customer(ANN)
    tab = shop.visitor()
    page = tab.follow(tab.open(**form_of(tab.open(f"{path}?next=/checkout"), email=ANN)))
    shop.send()
    page = tab.follow(tab.open(**form_of(page, code=server.mails[-1].code)))
    assert tab.email is None, "a code alone signs nobody in"
    assert (tab.open(**form_of(page, password=OTHER_PASSWORD)).location, tab.email) == ("/checkout", ANN)


def test_a_new_address_is_confirmed_with_its_code(shop, server):
    ann = shop.customer(ANN)
    ann.post("/change-address", email=NEW, password=PASSWORD)
    shop.send()
    code = server.to(NEW)[0].code
    assert is_refused(ann.enter(code, email="other@example.org")), "or each address would bring five more guesses"
    assert is_refused(ask(shop, "/forgot-password", NEW).enter(code))
    ann.open(**form_of(ann.follow(ann.enter(code))))
    assert ann.email == NEW


def test_a_code_may_be_pasted_in_any_spelling_and_a_slip_of_length_costs_no_try(shop, server):
    tab, code = ask(shop), server.mails[0].code
    assert all(is_refused(tab.enter(typed)) for typed in ("", code[:7], code + "1", "abcdefgh", "\0", "\u0663" * 8))
    full_width = "".join(chr(0xFEE0 + ord(digit)) for digit in code)
    for typed in (f" {code[:4]} {code[4:]}\n", "-".join(code), f"\u200b{code}\xa0", full_width + "\u3000", code, code):
        assert server.mails[0].token in tab.enter(typed).location


def test_every_copy_has_the_same_code_which_settles_an_unknown_and_is_kept_nowhere(shop, server, caplog):
    tab = ask(shop)
    server.script.append("drop")
    shop.skip(61)
    ask(shop)
    first, second = server.mails
    shop.skip(1)
    tab.enter(first.code)
    assert (second.code, shop.resolutions) == (first.code, ["link_opened"])
    assert first.code in first.message.get_body(["html"]).get_content()
    assert first.code not in first.message["Subject"] + caplog.text + shop.explanation(ANN)
    assert shop.files_holding(first.code) == []


@pytest.mark.parametrize("end", ["used", "expired", "ended"])
def test_a_code_ends_with_its_link(shop, server, end):
    tab = ask(shop)
    if end == "used":
        shop.visitor().use(server.mails[0])
    elif end == "expired":
        shop.skip(86400)
    else:
        shop.admin().post("/admin/customers/1/end")
    assert is_refused(tab.enter(server.mails[0].code)) and tab.email is None


def test_five_wrong_codes_turn_codes_off_for_a_day_but_never_the_link(shop, server):
    shop.configure(verify_lifetime=3 * 86400)
    for number in range(5):
        tab, mail = ask(shop, email=ANN.upper() if number % 2 else ANN, address=f"192.0.2.{number}"), server.mails[0]
        assert tab.enter(mail.code).status_code == 302, "which neither counts nor clears the count"
        assert ("still works" in text_of(tab.enter(wrong(mail)))) == (number == 4)
        shop.skip(3600)
    assert "still works" in text_of(ask(shop).enter(mail.code))
    assert tab.open(mail.link).status_code == 200
    assert ask(shop, email=NEW).enter(server.to(NEW)[0].code).status_code == 302
    shop.skip(86400)
    assert tab.enter(mail.code).status_code == 302


def test_guesses_that_arrive_at_once_in_several_workers_share_the_five(make_shop, server):
    port = free_port()
    shop = make_shop(base_url=f"http://127.0.0.1:{port}")
    shop.serve(port, "--workers", 3)
    ask(shop)

    def prepare():
        browser = Browser(shop.home.settings.base_url)
        fields = form_of(browser.get("/signup"), page="signup", email=ANN, code=wrong(server.mails[0]))["data"]
        return lambda: browser.get("/check-mail", data=urlencode(fields).encode()).text

    with ThreadPoolExecutor(12) as pool:
        pages = list(pool.map(lambda post: post(), [prepare() for _ in range(12)]))
    assert ["still works" in page for page in pages].count(False) == 4


def test_every_state_answers_and_writes_alike_and_an_unmailed_code_opens_nothing(shop):
    answers = set()
    for number, state in enumerate(("nothing", "stranger", "unconfirmed", "active", "disabled")):
        email, tab, code = f"c{number}@example.com", shop.visitor(f"192.0.2.{number}"), "12345678"
        if state != "nothing":
            shop.sql("INSERT INTO accounts (email, state, created_at) VALUES (?, ?, 1)", email, state)
        tab.post("/forgot-password", email=email, topic="a bot" * (state == "nothing"))
        if state in ("stranger", "disabled"):
            with shop.home.db.read() as tx:
                [intent] = intents.of_account(tx, customers.by_address(tx, email).id, mailed_only=False)
                code = shop.home.keys.code(intents.unseal(tx, shop.home.keys, intent).token)
        seen = []
        for _ in range(6):
            assert shop.home.db.empty_wal()
            page = tab.enter(code)
            written = (shop.path / "shopdoor.sqlite3-wal").stat().st_size
            seen += [page.status, *page.headers.keys(), text_of(page).replace(email, ""), written]
        answers.add(tuple(seen))
    assert len(answers) == 1


def test_two_tabs_each_take_their_own_code(shop, server):
    browser = shop.visitor()
    tabs = [browser.follow(browser.post("/signup", email=email)) for email in (ANN, NEW)]
    shop.send()
    assert ANN in text_of(browser.open(**form_of(tabs[0], code=server.to(NEW)[0].code)))
    assert server.to(ANN)[0].token in browser.open(**form_of(tabs[0], code=server.to(ANN)[0].code)).location


@pytest.mark.parametrize("fields", [{"page": "nowhere"}, {"email": "a@xn--"}, {"email": ""}, {"csrf_token": ""}])
def test_a_damaged_code_form_is_no_error(shop, fields):
    form = form_of(ask(shop).open("/check-mail"), code="12345678", **fields)
    assert shop.visitor().open(**form).status_code == 200


@pytest.mark.parametrize("name", ["verify.txt", "layout.html"])
def test_an_owners_mail_gets_the_code_that_the_page_asks_for(shop, server, name):
    (shop.path / "templates/mail").mkdir()
    (shop.path / "templates/mail" / name).write_text("Our own words\n\n{{ link }}\n")
    tab, [mail] = ask(shop), server.mails
    assert mail.code in mail.message.get_body(["html"]).get_content()
    assert tab.enter(mail.code).status_code == 302


def test_with_an_owners_page_that_takes_no_code_the_mail_has_none(shop, server):
    words = "An account gets at most %(hourly)s links an hour, and a new one %(daily)s a day. Any more must wait. "
    own = '<body>{{ _("' + words + 'A blocked account gets none.", hourly=caps.hourly, daily=caps.daily) }}'
    (shop.path / "templates/check-mail.html").write_text(own)
    shop.configure(languages="de")
    assert "10 Links" in ask(shop).open("/check-mail").text
    assert "Code" not in server.mails[0].text
