"""What the shop feels while Shopdoor's own forms are flooded."""

import statistics
import time
from contextlib import contextmanager, nullcontext

import bcrypt

from bench.clients import Client, mebibytes, signed_in
from bench.systems import Shopdoor
from bench.tables import print_table

SECONDS = 10


@contextmanager
def _imported_hashes(system, cost):
    stored = bcrypt.hashpw(b"old", bcrypt.gensalt(cost)).decode()
    update = "UPDATE accounts SET password_hash = ?, imported_cost = ? WHERE email = 'c1@example.com'"
    system.shop.sql(update, stored, f"bcrypt {2**cost}")
    yield


def floods():
    cases = [
        ("200 wrong sign-ins at once", "/login", 200, lambda system: nullcontext()),
        ("2,000 wrong sign-ins at once", "/login", 2000, lambda system: nullcontext()),
        ("30 at once, with one imported bcrypt hash of cost 14", "/login", 30, lambda each: _imported_hashes(each, 14)),
        ("200 signups at once, with the write lock held", "/signup", 200, lambda each: each.shop.home.db.write()),
    ]
    rows = []
    for label, form, clients, condition in cases:
        with Shopdoor() as system:
            customer, flooder, waits = signed_in(system), Client(system), []
            with condition(system):
                finish = flooder.start_load(form, "xNUMBER@example.com", status=200, seconds=SECONDS, clients=clients)
                until = time.monotonic() + SECONDS
                while time.monotonic() < until:
                    answer = customer.get("/session")
                    assert answer.status == 200
                    waits.append(1000 * answer.seconds)
                    time.sleep(0.02)
                finish()
            peak = sum(mebibytes(pid, "VmHWM") for pid in [system.web.pid, *system.workers])
        rows.append([label, statistics.median(waits), max(waits), peak])
    print_table("`/session` during a flood", ["", "Median, ms", "Longest, ms", "Peak of all web processes, MiB"], rows)
