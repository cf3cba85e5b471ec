"""Bytes kept for a mail that took three attempts, indexes included, and what they cost in a backup."""

import sqlite3
import zlib
from collections import Counter
from contextlib import closing

from bench.clients import queue_resets
from bench.systems import SYSTEMS, Shopdoor
from bench.tables import print_table

MAILS = 2000
DEFERRAL = "451 4.7.1 Greylisted"
OUTBOX = ("intents", "payloads", "attempts", "resolutions")


def sizes(database, *tables):
    """Bytes of the tables' pages as they lie, and of the same tables compacted and compressed as a backup's are."""
    pages = f"FROM dbstat JOIN sqlite_schema USING (name) WHERE tbl_name IN ({', '.join('?' * len(tables))})"
    copy = database.with_name("copy")
    with closing(sqlite3.connect(database)) as live:
        [(in_place,)] = live.execute(f"SELECT sum(pgsize) {pages}", tables)
        live.execute("VACUUM INTO ?", [str(copy)])
    with closing(sqlite3.connect(copy)) as compact:
        places = compact.execute(f"SELECT pgoffset, pgsize {pages} ORDER BY pageno", tables).fetchall()
    content = copy.read_bytes()
    copy.unlink()
    return in_place, len(zlib.compress(b"".join(content[start : start + size] for start, size in places), 1))


def _refuse_twice(system):
    """Every mail is deferred twice and then taken."""
    queue_resets(system, MAILS)
    tries = Counter()

    def fate(recipient):
        tries[recipient] += 1
        return DEFERRAL if tries[recipient] < 3 else 0

    system.server.fate = fate
    for _ in range(3):
        system.retry_failed()
        system.start_sender().wait()


def _shopdoor_rows():
    """Each intent has a refused attempt, an unknown one with its resolution, and an accepted one."""
    with Shopdoor(customers=MAILS, lease_seconds=600) as system:
        shop, server, sender = system.shop, system.server, system.shop.home.settings.mail_from
        queue_resets(system, MAILS)
        # The server takes the shop's own address meanwhile, or the sender would rightly pause.
        server.refuse = lambda phase, recipient, _: phase == "RCPT" and recipient != sender and DEFERRAL
        for fate in (0, "drop", 0):
            server.fate = lambda recipient, fate=fate: fate
            shop.send()
            server.refuse = lambda phase, recipient, _: None
            shop.skip(400)
        shop.skip(3600)
        shop.send()
        assert (len(shop.outcomes), shop.counts["outstanding"]) == (3 * MAILS, 0), shop.counts
        shop.sql("CREATE TABLE copies (id INTEGER PRIMARY KEY, recipient TEXT, link TEXT, body BLOB)")
        for mail in server.mails[:MAILS]:
            shop.sql("INSERT INTO copies VALUES (NULL, ?, ?, ?)", mail.to, mail.link, mail.raw)
        parts = {
            "Shopdoor: a closed intent with 3 attempts": (OUTBOX, MAILS),
            "M: an attempt record": (("attempts",), 3 * MAILS),
            "I: the intent itself": (("intents", "payloads"), MAILS),
            "E: an audit event": (("audit",), len(shop.events)),
            "C: an account": (("accounts",), MAILS),
            "B: a full copy (recipient, link and body), which Shopdoor does not keep": (("copies",), MAILS),
        }
        return [
            [label, *(size / count for size in sizes(system.database, *tables))]
            for label, (tables, count) in parts.items()
        ]


def storage():
    rows = _shopdoor_rows()
    peers = {
        "django-mailer": ("allauth + mailer, tuned", "mailer_message", "mailer_messagelog"),
        "post_office": ("allauth + post_office", "post_office_email", "post_office_log"),
    }
    for label, (name, *tables) in peers.items():
        with SYSTEMS[name](customers=MAILS) as system:
            _refuse_twice(system)
            with closing(sqlite3.connect(system.database)) as database:
                assert database.execute(f"SELECT count(*) FROM {tables[1]}").fetchone() == (3 * MAILS,)
            rows.append(
                [f"{label}: a mail with 3 attempts", *(size / MAILS for size in sizes(system.database, *tables))]
            )
    print_table("Bytes kept", ["", "In the database", "In a compressed backup"], rows)
