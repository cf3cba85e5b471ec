"""What each system does when things go wrong."""

import re
import time
from collections import Counter

from bench.clients import Client, queue_resets
from bench.systems import SYSTEMS, Shopdoor
from bench.tables import print_columns, print_table
from tests.support.chaos import run_chaos
from tests.support.shop import wait_for

MAILS = 20
SHORT_WAITS = {"customers": MAILS, "unknown_wait": 2, "lease_seconds": 2}


def link_of(mail):
    return re.search(r"http://\S+/(link\?t=|reset/|key/)\S+", mail.text)[0]


def _run_cron(system, times):
    for _ in range(times if system.sender else 0):
        system.retry_failed()
        system.start_sender().wait()
        time.sleep(2.1 * isinstance(system, Shopdoor))


def _copies(system):
    copies = Counter(len(system.server.to(f"c{number}@example.com")) for number in range(MAILS))
    relinked = sum(len(set(map(link_of, system.server.to(f"c{n}@example.com")))) > 1 for n in range(MAILS))
    words = [f"{count} got {each or 'none'}" for each, count in sorted(copies.items())]
    return ", ".join(words) + (f"; {relinked} got two links" if relinked else "")


def _lost_acknowledgements(system, open_links):
    """The server keeps each customer's first mail and hangs up. A customer who sees an error asks again."""
    server = system.server
    server.fate = lambda recipient: 0 if server.to(recipient) else "drop"
    client = Client(system)
    for address in (f"c{number}@example.com" for number in range(MAILS)):
        if client.post(system.forgot, address).status >= 500:
            time.sleep(1.1)
            client.post(system.forgot, address)
    for _ in range(4):
        _run_cron(system, 1)
        for mail in server.mails if open_links else []:
            client.get(link_of(mail).split(str(system.port), 1)[1])
    return _copies(system)


def _killed_sender(system):
    if not system.sender:
        return "no queue"
    queue_resets(system, MAILS)
    system.server.fate = lambda recipient: 0.2
    sender = system.start_sender(connections=5)
    wait_for(lambda: len(system.server.mails) > MAILS // 2)
    sender.kill()
    sender.wait()
    _run_cron(system, 4)
    return _copies(system)


def _repeated_requests(system):
    for _ in range(3):
        queue_resets(system, 1)
        if system.sender:
            system.start_sender().wait()
        time.sleep(1.1)
    return f"{len(system.server.mails)}, {len(set(map(link_of, system.server.mails)))}"


def faults():
    scenarios = {
        "Each first acknowledgement lost, links left unopened": lambda system: _lost_acknowledgements(system, False),
        "The same, and customers open their links": lambda system: _lost_acknowledgements(system, True),
        "Sender killed halfway": _killed_sender,
        "3 requests for one address, over a second apart: mails, links": _repeated_requests,
    }
    columns = {name: {} for name in SYSTEMS if name != "allauth + mailer, tuned"}
    for label, scenario in scenarios.items():
        for name, column in columns.items():
            with SYSTEMS[name](**SHORT_WAITS) as system:
                column[label] = scenario(system)
    print_columns(f"Faults: copies that {MAILS} customers got", columns)


def chaos():
    with Shopdoor(customers=0) as system:
        found = run_chaos(system.shop, system.server, intents=10_000, seconds=150, seed=1)
    rows = [
        *([f"Inflicted: {harm}", count] for harm, count in sorted(found["done"].items()) if harm != "runs"),
        *([name.replace("_", " ").capitalize(), count] for name, count in found["counts"].items() if count),
        *([name.capitalize(), found[name]] for name in ("extra copies", "missed after two unknowns")),
        *([f"Fault: {name}", count] for name, count in found["faults"].items()),
    ]
    print_table("Chaos", ["", "Count"], rows)
