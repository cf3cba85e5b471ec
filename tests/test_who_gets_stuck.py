"""The overview's account of signups and resets, and the customers behind each figure."""

import html
import re

import pytest

from tests.support.shop import OTHER_PASSWORD, StillShop, text_of

DAY = 86400


@pytest.fixture
def shop(tmp_path, server, cleanup):
    return cleanup(StillShop(tmp_path / "home", server))


def figures(admin):
    """For each table and row, the 7-day and 30-day cells: the customers that it leads to, or its text."""

    def cell(markup):
        if not (link := re.search(r'href="(.*?)">(\d+)<', markup)):
            return markup
        names = sorted(re.findall(r'">(\w+)@example.com</a>', admin.open(html.unescape(link[1])).text))
        return " ".join(names + ["?"] * (int(link[2]) - len(names)))

    tables = re.findall(r"<table>(.*?)</table>", admin.open("/admin/").text, re.S)
    rows = [re.findall(r'<th scope="row">(.*?)</th>(.*?)</tr>', table, re.S) for table in tables]
    return [{label: list(map(cell, re.findall(r"<td>(.*?)</td>", row))) for label, row in each} for each in rows]


def test_each_person_counts_once_where_they_stopped(shop, server):
    def ask(*names, signup=True):
        for name in names:
            shop.ask(f"{name}@example.com", signup)
        shop.send()

    def mail(name):
        return server.to(f"{name}@example.com")[-1]

    ask("old", "gone")
    shop.skip(600)
    shop.visitor().use(mail("old"))
    for seconds in (9 * DAY, 3600, 3600):
        shop.skip(seconds)
        shop.send()
    server.refusals["typo@example.com"] = "550 5.1.1 No such user"
    ask("quick", "typo", "bounce", "silent", "looked")
    ask("stranger", "old", signup=False)
    shop.sql(
        """INSERT INTO deliveries SELECT attempts.id, 'bounced', 'address', NULL, 0 FROM attempts
           JOIN intents ON intents.id = intent_id JOIN accounts ON accounts.id = account_id WHERE email LIKE 'bo%'"""
    )
    shop.skip(40)
    shop.visitor().open(mail("looked").link)
    shop.visitor().use(mail("quick"))
    shop.visitor().use(mail("old"), OTHER_PASSWORD)
    shop.skip(DAY)
    ask("silent", "old")
    admin = shop.admin()
    signups, resets = figures(admin)
    assert signups == {
        "Began": ["bounce looked quick silent typo", "bounce looked old quick silent typo ?"],
        "Finished": ["quick", "old quick"],
        "It typically took": ["40 s", "10 min"],
        "Mail not sent": ["typo", "typo"],
        "Bounced": ["bounce", "bounce"],
        "Never opened": ["silent", "silent ?"],
        "Opened, not finished": ["looked", "looked"],
    }
    assert [resets[row][0] for row in ("Began", "Finished", "Never opened")] == ["old", "0", "old"]
    assert "removed" in text_of(admin.open("/admin/customers?purpose=verify&days=30&stage=unopened"))


def test_an_abandoned_reset_is_no_part_of_one_weeks_later(shop, server):
    shop.customer(ann := "ann@example.com")
    for seconds in (20 * DAY, 60):
        shop.ask(ann, signup=False)
        shop.send()
        shop.visitor().open(server.mails[-1].link)
        shop.skip(seconds)
    shop.visitor().use(server.mails[-1], OTHER_PASSWORD)
    resets = figures(shop.admin())[1]
    assert (resets["Finished"], resets["It typically took"]) == (["ann", "ann"], ["60 s", "60 s"])
