"""Days in a quiet shop, with typos, bots, outages and clock steps, checked against what really happened."""

import os
import random
from collections import Counter

import pytest

from shopdoor.home import note_heartbeat
from tests.support.shop import StillShop, free_port

MINUTE, HOUR, DAY = 60, 3600, 86400
TYPOS = {
    "gone": "550 5.1.1 No such user",
    "vague": "550 mailbox unavailable",
    "full": "552 5.2.2 Mailbox full",
    "busy": "450 4.7.1 Too many messages for this recipient domain",
}
OUTAGES = [
    ("RCPT", "550 5.1.1 No such user"),
    ("RCPT", '550 Outgoing mail from "example.com" has been suspended.'),
    ("MAIL", "553 5.7.1 Sender not yours"),
    ("down", None),
]


class Days:
    """`now` is the true time. The sender runs each minute while anything is going on, and less often in between."""

    def __init__(self, shop, seed):
        self.shop, self.server, self.chance = shop, shop.server, random.Random(seed)
        self.now = self.changed_at = self.people = 0
        self.outage, self.waiting, self.tries = None, set(), Counter()
        self.server.refuse = self.refuse
        self.monitor = shop.visitor()
        self.regular = shop.customer("regular@example.org").email

    def refuse(self, phase, recipient, carried):
        if self.outage and self.outage[0] == phase:
            return self.outage[1]
        typo = phase == "RCPT" and TYPOS.get(recipient.partition("@")[2].partition(".")[0])
        self.tries.update([recipient] if typo else [])
        return typo

    def run(self, seconds=MINUTE):
        self.now += seconds
        self.shop.skip(seconds)
        note_heartbeat(self.shop.path, "backed_up", self.shop.now())
        sent = len(self.server.mails)
        self.shop.send()
        for mail in self.server.mails[sent:]:
            assert self.shop.visitor().open(mail.link).status_code == 200 or "bot" in mail.to, "no link is dead"
            self.waiting.discard(mail.to)
        status = self.monitor.open("/health").status_code
        if self.outage:
            assert status == 503 or self.now - self.changed_at < 5 * MINUTE
        else:
            assert (status, self.waiting) == (200, set()), self.shop.remedies

    def person(self, domain):
        self.people += 1
        self.shop.ask(address := f"p{self.people}@{domain}")
        return address

    def customer(self):
        self.waiting.add(self.person(self.chance.choice(["example.net", "example.de"])))

    def typo(self):
        for _ in range(self.chance.choice([1, 1, 3, 12])):
            self.person(f"{self.chance.choice(list(TYPOS))}.example.com")

    def bot(self):
        for _ in range(20):
            self.person("bot.example.com")

    def stranger(self):
        self.shop.ask(f"nobody{self.now}@example.net", signup=False)

    def clock_step(self):
        self.customer()
        self.shop.skip(-self.chance.choice([6, 30, 60, 90, 600]) * MINUTE)

    def set_outage(self, outage):
        self.outage, self.changed_at = outage, self.now
        self.shop.configure(smtp_port=free_port() if outage and outage[0] == "down" else self.server.port)
        self.monitor = self.shop.visitor()

    def have_outage(self):
        self.set_outage(self.chance.choice(OUTAGES))
        for _ in range(self.chance.choice([3, 8, 20])):
            self.chance.choice([self.customer, self.stranger, *[lambda: None] * 4])()
            self.run()
        self.set_outage(None)

    def step(self):
        self.chance.choice([self.customer, self.typo, self.bot, self.stranger, self.clock_step, self.have_outage])()
        for seconds in (MINUTE, MINUTE, 10 * MINUTE, self.chance.choice([HOUR, 4 * HOUR, 12 * HOUR])):
            self.run(seconds)


@pytest.mark.parametrize("seed", range(int(os.environ.get("QUIET_SEEDS", "3"))))
def test_the_alarm_and_the_mail_agree_with_what_happened(tmp_path, server, cleanup, seed):
    shop = cleanup(StillShop(tmp_path / "home", server))
    days = Days(shop, seed)
    while days.now < 4 * DAY:
        days.step()
    received = Counter(mail.to for mail in server.mails)
    assert set(received.values()) == {1} and max(days.tries.values()) <= 35
    assert all(tries == 1 for address, tries in days.tries.items() if "@gone." in address)
