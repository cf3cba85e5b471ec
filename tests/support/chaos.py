"""Overlapping senders killed and paused at random, a database that locks or fills, and a server that pipelines,
throttles, refuses the shop for a while and loses acknowledgements."""

import random
import resource
import signal
import sqlite3
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from itertools import pairwise

from shopdoor.database import DatabaseProblem
from shopdoor.outbox import intents as outbox_intents
from tests.support.limiters import AtOnce

WAIT, LEASE = 2, 2
SETTINGS = {"unknown_wait": WAIT, "lease_seconds": LEASE, "ack_timeout": 5, "signup_mails_per_hour": 10**6}


def run_chaos(shop, server, intents, seconds, seed):
    """Return what happened and what the checks found; every count under "faults" should be 0."""
    chance, server_chance = random.Random(seed), random.Random(seed + 1)
    shop.configure(**SETTINGS)
    # A mail is lost on the way in at most once, since the automatic resubmission happens once.
    lost_before = set()

    def lossy(address):
        luck = server_chance.random()
        never_arrives = luck < 0.02 and address not in lost_before
        lost_before.add(address)
        return "lose" if never_arrives else "drop" if luck < 0.1 else 0.1 * server_chance.random()

    at_once, barred_until = AtOnce(8), [0]

    def refuse(phase, recipient, carried):
        if phase == "MAIL":
            return carried >= 10 and "451 Enough for one connection"
        if phase == "RCPT":
            return time.monotonic() < barred_until[0] and "550 Outgoing mail has been suspended"
        return not at_once.admits(time.monotonic(), 0.05) and "432 4.3.2 Concurrent connections limit exceeded"

    server.fate, server.refuse = lossy, refuse
    done, senders, paused, asked = Counter(), [], {}, 0
    began = time.monotonic()
    while asked < intents:
        with suppress(DatabaseProblem):  # a paused sender may hold the write lock
            while not paused and asked < intents * min((time.monotonic() - began) / seconds, 1):
                shop.ask(f"c{asked}@example.com")
                asked += 1
        senders = [sender for sender in senders if sender.poll() is None]
        for sender, until in list(paused.items()):
            if time.monotonic() > until:
                sender.send_signal(signal.SIGCONT)
                del paused[sender]
        if len(senders) < 3:
            senders.append(shop.start_sender("--stay", 4, output=subprocess.DEVNULL))
            done["runs"] += 1
        time.sleep(0.15)
        harm = chance.choice(["kill", "pause", "lock", "fill", "bar", *[None] * 16])
        if harm == "bar":
            barred_until[0] = time.monotonic() + chance.uniform(0.1, 1)
        done[harm] += harm == "bar" or _inflict(harm, chance.choice(senders), shop, paused, chance)
    for sender in paused:
        sender.send_signal(signal.SIGCONT)
    for sender in senders:
        sender.wait()
    held = _settle(shop)
    del done[None]
    return {"done": dict(done), "held": held} | _judge(shop, server, intents)


def _inflict(harm, sender, shop, paused, chance):
    if harm == "kill":
        sender.kill()
    elif harm == "pause" and not paused:
        sender.send_signal(signal.SIGSTOP)
        paused[sender] = time.monotonic() + chance.uniform(0.1, LEASE * 1.5)
    elif harm == "lock" and not paused:
        with closing(sqlite3.connect(shop.home.db.path, timeout=10, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            time.sleep(chance.uniform(0.1, LEASE * 1.2))
    elif harm == "fill" and sender.poll() is None:
        # As on a full disk, every write by this sender fails for a while.
        resource.prlimit(sender.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        time.sleep(chance.uniform(0.1, 0.8))
        with suppress(ProcessLookupError):
            resource.prlimit(sender.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    else:
        return 0
    return 1


def _settle(shop):
    """Run until nothing more happens by itself. Return how many unknowns are then held."""
    while shop.sql("SELECT 1 FROM intents WHERE due_at NOT NULL UNION ALL SELECT 1 FROM leases WHERE state = 'held'"):
        shop.start_sender("--stay", 1, output=subprocess.DEVNULL).wait()
    time.sleep(WAIT)
    before = len(shop.outcomes)
    shop.start_sender(output=subprocess.DEVNULL).wait()
    return shop.counts["unknown_unsettled"] if len(shop.outcomes) == before else _settle(shop)


def _judge(shop, server, intents):
    copies = defaultdict(list)
    for mail in server.mails:
        copies[mail.to].append(mail)
    attempts, keys = defaultdict(list), {}
    for email, intent_id, mail, outcome, started_at, ended_at, absent in shop.sql(
        """SELECT email, intent_id, mail, outcome, started_at, ended_at,
                  EXISTS (SELECT 1 FROM resolutions WHERE attempt_id = attempts.id AND kind = 'absent')
           FROM attempts JOIN intents ON intents.id = intent_id JOIN accounts ON accounts.id = account_id
           ORDER BY attempts.id"""
    ):
        with shop.home.db.read() as tx:
            keys[email] = outbox_intents.by_id(tx, intent_id).mail_key(mail)
        if outcome != "not_sent" and not absent:
            attempts[email].append((outcome, started_at, ended_at))
    unknowns = {email: sum(outcome == "unknown" for outcome, *_ in tries) for email, tries in attempts.items()}
    missed = [email for email in (f"c{number}@example.com" for number in range(intents)) if email not in copies]
    return {
        "counts": shop.counts,
        "extra copies": len(server.mails) - len(copies),
        "missed after two unknowns": sum(unknowns.get(email) == 2 for email in missed),
        "faults": {
            "customers without a mail": sum(unknowns.get(email) != 2 for email in missed),
            "second links": sum(len({mail.token for mail in mails}) > 1 for mails in copies.values()),
            "second Message-IDs": sum(keys[mail.to] not in mail.id for mail in server.mails),
            "tries before their wait": sum(
                later[1] < earlier[2] + WAIT * 1000 for tries in attempts.values() for earlier, later in pairwise(tries)
            ),
            "extra copies with no unknown": sum(len(mails) - 1 > unknowns[email] for email, mails in copies.items()),
            "third copies": sum(len(mails) > 2 for mails in copies.values()),
        },
    }
