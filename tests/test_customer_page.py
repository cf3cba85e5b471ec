"""What the admin is told of each mail is true: case by case, and then at random against the mail server's record."""

import multiprocessing
import os
import random
import re
import signal
from collections import Counter

import pytest

from shopdoor.accounts import admins, links
from tests.support.cards import Page
from tests.support.shop import ADMIN, OTHER_PASSWORD, PASSWORD, StillShop, free_port

ANN, NEW = "ann@example.com", "new@example.com"
NOTHING_MORE = "Nothing more is sent unless it is asked for again."


class Desk(StillShop):
    """An admin who looks at the shop's first customer."""

    _admin = None

    def configure(self, **settings):
        super().configure(**settings)
        self._admin = None

    def signed_in(self):
        if not self._admin or self._admin.open("/admin/second-factor").status_code != 200:
            self._admin = self.admin()
        return self._admin

    def page(self, path="/admin/customers/1"):
        return Page(self.signed_in().open(path))

    def press(self, path, **fields):
        admin = self.signed_in()
        return Page(admin.follow(admin.post(path, **fields)))

    def after(self, seconds, *fates, ask=True):
        self.skip(seconds)
        self.server.script.extend(fates)
        if ask:
            self.ask(ANN)
        self.send()

    def send_and_die(self, fate):
        """A sender that is killed once the server has the mail, if it has one to send. Forked, to share the clock."""
        self.home.db.close()
        sender, usual = multiprocessing.get_context("fork").Process(target=self.send), self.server.fate

        def kill(recipient):
            usual(recipient)
            os.kill(sender.pid, signal.SIGKILL)
            return fate

        self.server.fate = kill
        sender.start()
        sender.join()
        self.server.fate = usual


@pytest.fixture
def shop(tmp_path, server, cleanup):
    return cleanup(Desk(tmp_path / "home", server, connections=1, client_limit=1000))


def test_two_copies_are_told_and_outlast_the_next_request(shop, server):
    shop.after(0, "drop")
    page = shop.page()
    assert "not confirmed" in page.summary and "due at 14:07" in page.summary and "Send the same link" in page.advice
    shop.after(301, ask=False)
    page = shop.page()
    assert "took the latest mail" in page.summary and "2 copies" in page.summary and "spam" in page.advice
    [card] = page.cards
    assert (card["Next"], card.message_id) == (NOTHING_MORE, server.mails[0].id)
    assert "Unknown" in card.tries[0] and "tried again" in card.tries[0] and "Q00002" in card.tries[1]
    shop.visitor().use(server.mails[0])
    shop.after(120)
    page = shop.page()
    assert "2 copies of an earlier mail (signup confirmation)" in page.summary
    assert [(card.title, len(card.tries)) for card in page.cards] == [("Password reset", 1), ("Signup confirmation", 2)]
    assert "used at 14:07" in page.cards[1]["Link"]


def test_each_card_names_its_own_address(shop, server):
    customer = shop.customer(ANN)
    shop.skip(1)
    customer.post("/change-address", email=NEW, password=PASSWORD)
    shop.after(0, "drop", ask=False)
    [card] = shop.page("/admin/unknown").cards
    assert (card["Customer"], card["For"]) == (ANN, f"The new address that was asked for, {NEW}")
    shop.skip(1)
    customer.use(server.to(NEW)[0])
    assert [card["For"] for card in shop.page().cards] == [
        f"A former address, {ANN}",
        f"The present address, {NEW}",
        "A former address",
    ]


@pytest.mark.parametrize(
    ("reply", "cause", "advice"),
    [("550 5.1.1 unknown", "does not exist", "spelling"), ("552 5.2.2 full", "mailbox is full", "make room")],
)
def test_a_refused_mail_has_its_cause_and_is_not_the_copy_that_was_opened(shop, server, reply, cause, advice):
    shop.customer("control@example.org")
    shop.after(0)
    shop.visitor().open(server.to(ANN)[0].link)
    server.refusals[ANN] = reply
    shop.after(120)
    page = shop.page("/admin/customers/2")
    assert [card.tag for card in page.cards] == ["Not sent", "Accepted"]
    assert cause in page.summary and "An earlier copy was opened" in page.summary and advice in page.advice
    page = shop.press("/admin/customers/2/send")
    assert cause in page.summary and advice in page.advice


def test_refusals_in_a_row_take_one_line(shop, server):
    server.refusals[ANN] = "450 4.2.0 greylisted"
    for seconds in (0, 60, 60):
        shop.after(seconds, ask=not seconds)
    page = shop.page()
    [line] = page.cards[0].tries
    assert line.startswith("3 tries, from 14:02:00 to 14:04:00")
    assert "later" in page.summary and "due at 14:05" in page.summary


def test_a_move_to_an_address_that_has_been_taken_since(shop):
    shop.customer(ANN)
    shop.skip(1)
    shop.press("/admin/customers/1/move", email=NEW)
    shop.after(1, ask=False)
    assert "works until" in shop.page().summary
    shop.customer(NEW)
    page = shop.page()
    assert "works until" not in page.text and "another customer has" in page.summary


def test_a_dead_sender_is_not_said_to_be_sending(shop):
    shop.ask(ANN)
    shop.send_and_die("drop")
    assert shop.page().cards[0].tries == ["14:02:00: No answer is recorded yet."]
    shop.skip(3600)
    assert shop.page().cards[0]["Next"].startswith("The sender stopped during the last try.")


def test_an_opened_link_is_not_said_to_have_arrived(shop, server):
    shop.after(0, "drop")
    shop.visitor().open(server.mails[0].link)
    page = shop.page()
    assert "mail scanner" in page.summary
    assert "arrive" not in page.text and page.cards[0]["Next"] == NOTHING_MORE


def test_a_request_that_waits_for_the_cap_has_one_answer(shop):
    shop.customer(ANN)
    for seconds in (3600, 10, 120, 120, 120):
        shop.after(seconds)
    page = shop.page()
    assert [card["Asked"].count("Asked for") for card in page.cards] == [1, 1, 2, 1, 1]
    for fact in ("has not left", "due at 15:21", "many mails", "Before it, 3 copies", "works until 16:02"):
        assert fact in page.summary


def test_a_request_that_outwaits_its_link_names_the_cap_and_the_earlier_mail(shop):
    for _ in range(7):
        shop.after(1000)
    page = shop.page()
    assert "runs out" in page.summary and "many mails" in page.summary and "earlier mail" in page.advice


def test_requests_that_were_turned_down_are_not_denied(shop):
    shop.customer(ANN)
    shop.press("/admin/customers/1/disable")
    shop.after(60)
    page = shop.press("/admin/customers/1/enable")
    assert page.summary.endswith("No mail is sent, because the account was disabled when it was asked for.")
    shop.configure(client_limit=2)
    assert [shop.visitor().post("/forgot-password", email=NEW).status_code for _ in range(3)] == [302, 302, 429]
    shop.configure(client_limit=1000)
    assert "At 14:03 some visitor reached the hourly limit of a form" in shop.page().text


def test_send_a_link_always_leads_to_a_mail_and_says_when(shop, server):
    shop.after(0)
    for sent, (seconds, due, wait) in enumerate([(10, "at 14:03", 50), (120, "now", 0), (120, "at 14:20", 780)], 2):
        shop.skip(seconds)
        assert f"due {due}" in shop.press("/admin/customers/1/send").notice
        shop.after(wait, ask=False)
        assert len(server.mails) == sent


@pytest.mark.parametrize(("asks_again", "then"), [(False, NOTHING_MORE), (True, "A new mail is due now.")])
def test_dismiss_says_whether_a_mail_follows(shop, server, asks_again, then):
    shop.configure(unknown_policy="hold")
    shop.after(0, "drop")
    page = shop.page("/admin/unknown")
    assert page.cards[0]["Next"].startswith("It is held") and "need not act" not in page.text
    shop.after(120, ask=asks_again)
    page = shop.press("/admin/unknown/1/dismiss")
    assert page.notice == f"Dismissed. {then}"
    shop.send()
    assert len(server.mails) == 1 + asks_again


def test_a_settled_card_shows_how_it_ended_and_keeps_a_removed_admins_name(shop, server):
    admins.save_admin(shop.home, "owner@example.com", PASSWORD)
    shop.after(0, "lose")
    shop.press("/admin/unknown/1/resubmit")
    shop.after(1, "550 5.1.1 unknown", ask=False)
    assert shop.cli("admin", "remove", ADMIN, "--yes").returncode == 0
    owner = shop.visitor()
    owner.post("/admin/login", email="owner@example.com", password=PASSWORD)
    [card] = Page(owner.open("/admin/unknown")).cards
    assert (card.tag, card.buttons) == ("Settled", [])
    assert card.tries[0].endswith(f"Ordered again by {ADMIN}.") and "Not sent, because" in card.tries[1]
    assert f"Admin removed by {ADMIN}" not in (trail := Page(owner.open("/admin/audit")).text)
    assert f"Admin removed {ADMIN}" in trail and f"account #1 by {ADMIN}" in trail


def test_what_holds_a_mail_back_is_named(shop):
    def cause():
        return shop.page().cards[0]["Next"].removeprefix("A new mail is due now. It waits because ")

    shop.ask(ANN)
    assert cause() == "the shop's sender is not running."
    shop.configure(smtp_port=free_port())
    shop.send()
    assert cause().startswith("the connection was refused")
    shop.configure(smtp_port=shop.server.port)
    (shop.path / "templates/mail").mkdir()
    (shop.path / "templates/mail/verify.txt").write_text("{{ lnk }}")
    shop.send()
    assert cause() == "the shop's template for it is broken."
    shop.after(86400, ask=False)
    assert (cause(), shop.page().cards[0]["Link"]) == ("It ended before a mail could go.", "It expired at 14:02.")


def test_the_signup_cap_is_named(shop):
    shop.configure(signup_mails_per_hour=1)
    shop.ask("bob@example.com")
    shop.after(1)
    assert shop.page("/admin/customers/2").summary.count("hourly limit on signup mail") == 1


def test_two_different_links_are_not_called_copies(shop, server):
    shop.after(0)
    shop.after(23 * 3600)
    assert "cop" not in shop.page().summary
    shop.visitor().use(server.mails[0])
    assert [card["Link"][-15:] for card in shop.page().cards] == ["ended at 13:02.", " used at 13:02."]


def test_two_copies_of_a_notice(shop):
    shop.customer(ANN).post("/change-password", current_password=PASSWORD, password=OTHER_PASSWORD)
    shop.after(1, "drop", ask=False)
    shop.after(301, ask=False)
    assert re.search(r"changed password\) at 14:07.* 2 copies", shop.page().summary)


@pytest.mark.parametrize(
    ("report", "tag", "told"),
    [
        (("bounced", "address", "5.1.1"), "Bounced", "Bounced, because the address does not exist (code 5.1.1)."),
        (("deferred", "other", "4.0.0"), "Accepted", "Delayed (code 4.0.0)."),
        (("passed_on", None, None), "Accepted", "Passed on to the next mail server."),
    ],
)
def test_what_became_of_an_accepted_mail(shop, report, tag, told):
    shop.after(0)
    shop.sql("INSERT INTO deliveries VALUES (1, ?, ?, ?, ?)", *report, shop.now())
    page = shop.page()
    assert (page.cards[0].tag, page.cards[0].tries[0].rpartition("14:02:00: ")[2]) == (tag, told)
    assert ("Then: " + told.partition(" (")[0].lower() in page.summary) == (report[0] != "passed_on")


class Play:
    """Random requests, faults, kills, clock steps and admin actions. It keeps its own record of what it did."""

    def __init__(self, shop, seed):
        self.shop, self.server, self.chance = shop, shop.server, random.Random(seed)
        self.addresses, self.wanted = [ANN], set()  # the last of the account's addresses is its present one
        self.opened, self.opened_mails, self.used = set(), set(), set()
        self.requests = self.submissions = self.latest = 0
        self.fate, self.plans = 0, ["send", "use"] * (seed % 2)  # steps that chance alone seldom puts in a row
        self.server.fate = self._submitted
        self.ask(signup=True)
        self.page = shop.page()

    def _submitted(self, recipient):
        self.submissions += 1
        return self.fate

    def ask(self, signup=False):
        assert self.shop.visitor().post("/signup" if signup else "/forgot-password", email=self.addresses[-1]).location
        self.requests += 1

    def wait(self):
        """No mail falls due that the cards had ruled out. A try in flight leaves that open."""
        ruled_out = not re.search("is due (at|now)|last try", " ".join(card["Next"] for card in self.page.cards))
        self.latest = max(self.latest, self.shop.now())
        self.shop.skip(self.chance.choice([-3, 20, 70, 70, 301, 301, 301, 3300, 20_000]))
        self.page = self.shop.page()
        assert self.send() == 0 or not ruled_out

    def send(self):
        """A mail is submitted now if a card says so, and only then. One may wait for a clock that stepped back."""
        told, before = " ".join(card["Next"] for card in self.page.cards), self.submissions
        self.fate = self.chance.choice([0, 0, "drop", "drop", "lose", "450 4.2.2 full", "550 5.1.1 unknown", "kill"])
        self.shop.send_and_die(self.chance.choice(["drop", "lose"])) if self.fate == "kill" else self.shop.send()
        if self.submissions > before:
            assert re.search("is due now", told)
        else:
            assert "is due now" not in told or self.shop.now() < self.latest
        return self.submissions - before

    def follow(self, use=False):
        if mails := [mail for mail in self.server.mails[-3:] if "/link?" in mail.text]:
            mail, visitor = self.chance.choice([*mails, *mails[-1:] * 3]), self.shop.visitor()
            if visitor.open(mail.link).status_code == 200:
                self.opened.add(mail.token)
                self.opened_mails.add(mail.id)
            if use and visitor.use(mail).status_code == 302:
                self.used.add(mail.token)
                self.addresses += [mail.to] * (mail.to != self.addresses[-1])

    def use(self):
        self.follow(use=True)

    def move(self):
        self.wanted.add(new := f"ann{len(self.wanted)}@example.com")
        if self.chance.random() < 0.5:
            mover = self.shop.visitor()
            mover.sign_in(self.addresses[-1])
            moved = mover.post("/change-address", email=new, password=PASSWORD).location.endswith("/check-mail")
        else:
            moved = self.shop.signed_in().post("/admin/customers/1/move", email=new).status_code == 302
        self.requests += moved
        self.plans = ["send", "use"] * self.chance.randrange(2)

    def ask_late(self):
        """In the last tenth of a reset link's life, which makes a second link."""
        self.shop.skip(3300)
        self.ask()

    def ask_early_and_late(self):
        self.plans = ["send", "ask_late", "send"]
        self.ask()

    def decide(self):
        if buttons := [button for card in self.page.cards for button in card.buttons]:
            page = self.shop.press(self.chance.choice(buttons))
            assert any(page.notice.endswith(card["Next"]) for card in page.cards)

    def send_link(self):
        page = self.shop.press("/admin/customers/1/send")
        assert page.notice != NOTHING_MORE and page.notice in [card["Next"] for card in page.cards]
        self.requests += 1

    def act(self):
        disabled = "is disabled" in self.page.summary
        self.shop.press("/admin/customers/1/" + ("enable" if disabled else self.chance.choice(["end", "disable"])))

    def step(self):
        weights = {"ask": 4, "wait": 6, "send": 5, "follow": 1, "use": 2, "move": 2, "decide": 3, "send_link": 2}
        weights |= {"ask_early_and_late": 1, "act": 12 if "is disabled" in self.page.summary else 1}
        [name] = [self.plans.pop(0)] if self.plans else self.chance.choices(list(weights), list(weights.values()))
        getattr(self, name)()
        self.shop.skip(1)
        self.page = self.shop.page()

    def check(self):
        cards = self.page.cards
        lines = [line for card in cards for line in card.tries]
        assert sum(int(re.match(r"(\d+) tries|", line)[1] or 1) for line in lines) == self.submissions
        asked = " ".join(card.get("Asked", "") for card in cards)
        assert len(re.findall(r"\d\d:\d\d:\d\d", asked)) == self.requests or "earlier requests" in asked
        assert {mail.id for mail in self.server.mails} <= {card.message_id for card in cards}
        for card in cards:
            self.check_card(card, [mail for mail in self.server.mails if mail.id == card.message_id])
        copies = Counter(mail.token if "/link?" in mail.text else mail.id for mail in self.server.mails)
        assert re.search("cop(y|ies)", self.page.summary) or max(copies.values(), default=0) < 2
        self.check_summary(cards[0])
        unknown = {card.message_id: (card.tries, card["Next"]) for card in self.shop.page("/admin/unknown").cards}
        doubtful = [card for card in cards if any(": Unknown" in line for line in card.tries)]
        assert unknown == {card.message_id: (card.tries, card["Next"]) for card in doubtful}

    def check_summary(self, latest):
        """Each claim of the opening lines, against the mail server's record and what this play did."""
        summary = self.page.summary
        received = [mail for mail in self.server.mails if mail.id == latest.message_id]
        assert bool(received) >= ("took the latest" in summary) and not (received and "has not left" in summary)
        if "has not left" in summary and latest.tries:
            assert "has not left, because" in summary
        own = re.search(r"(\d+) copies of it", summary)
        assert len(received) <= (int(own[1]) if own else 1)
        assert not re.search(r"\.[A-Z]", self.page.text) and self.page.advice
        if not received or "Link" not in latest:
            assert "It was opened" not in summary
            return
        token = received[0].token
        earlier = re.search(r"Before it, (\w+) cop", summary)
        others = [mail for mail in self.server.mails if token in mail.text and mail not in received]
        assert len(others) <= (int(earlier[1].replace("one", "1")) if earlier else 0)
        assert ("It was opened" in summary) <= (latest.message_id in self.opened_mails)
        assert ("was opened" in summary) == (token in self.opened - self.used)
        assert ("was used" in summary, "works until" in summary) == (token in self.used, self.works(token))

    def check_card(self, card, received):
        taken = sum("The mail server took it" in line for line in card.tries)
        assert taken <= len(received) <= sum("Not sent" not in line for line in card.tries)
        assert (card.tag == "Accepted") == bool(taken) and not (card.tag == "Not sent" and received)
        for mail in received:
            whose, _, address = card["For"].partition(", ")
            right = {"The present address": self.addresses[-1:], "A former address": self.addresses[:-1]}
            assert mail.to in right.get(whose, self.wanted) and address in ("", mail.to)
            assert ("Link" in card) == ("/link?" in mail.text)
            if "Link" in card:
                told = tuple(word in card["Link"] for word in ("opened", "was used", "works until"))
                assert told == (mail.token in self.opened, mail.token in self.used, self.works(mail.token))
                assert mail.token not in self.page.text and (mail.token not in self.used or "new" not in whose)

    def works(self, token):
        with self.shop.home.db.read() as tx:
            try:
                return bool(links.live_link(tx, self.shop.home, token))
            except links.DeadLink:
                return False


@pytest.mark.parametrize("seed", range(int(os.environ.get("CARD_SEEDS", "6"))))
def test_the_cards_agree_with_the_mail_server_whatever_happens(shop, seed):
    shop.configure(unknown_policy="hold" if seed % 3 == 2 else "resubmit")
    play = Play(shop, seed)
    for _ in range(50):
        play.step()
        play.check()
    assert play.submissions
