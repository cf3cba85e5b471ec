"""Shopdoor at ten times a big shop, under long load, and taking in a large file."""

import os
import re
import statistics
import time
from contextlib import contextmanager

from bench.clients import Client, admin_client, mebibytes, signed_in, time_to_exit, web_memory
from bench.speed import time_drain
from bench.systems import SHOP_KEY, Shopdoor
from bench.tables import print_columns, print_table
from shopdoor.clock import DAY
from shopdoor.sending import maintenance

ACCOUNTS = 1_000_000
_COUNT = "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up LIMIT {})"
# 30 days of mail, of which one attempt in 50 was unknown; a run a minute; a year of audit; 200,000 sign-ins.
_HISTORY = f"""
BEGIN;
{_COUNT.format(43_200)} INSERT INTO leases SELECT n, 'held', {{start}} + n * 59000, {{start}} + n * 59000,
    {{start}} + n * 59000 FROM up;
{_COUNT.format(1_000_000)} INSERT INTO intents
    (id, account_id, purpose, generation, token_hash, mailed, priority, created_at, asked_at, expires_at)
    SELECT n, n * 7919 % {ACCOUNTS} + 1, 'reset', 1, randomblob(20), 1, 0, {{start}} + n * 2500,
           {{start}} + n * 2500, {{start}} + n * 2500 + 3600000 FROM up;
INSERT INTO attempts (intent_id, mail, lease_id, replay, started_at)
    SELECT id, 1, id / 24 + 1, 0, created_at FROM intents;
UPDATE attempts SET outcome = iif(id % 50, 'accepted', 'unknown'), ended_at = started_at + 90,
    reason = iif(id % 50, NULL, 'timeout'), code = iif(id % 50, 250, NULL),
    correlation = iif(id % 50, hex(randomblob(6)), NULL);
INSERT INTO resolutions (attempt_id, kind, at)
    SELECT id, 'link_opened', ended_at FROM attempts WHERE outcome = 'unknown';
UPDATE intents SET state = iif(id % 4, 'used', 'expired'), closed_at = created_at + 60000;
UPDATE leases SET state = 'released';
{_COUNT.format(5_000_000)} INSERT INTO audit (at, event, account_id)
    SELECT {{now}} - {364 * DAY} + n * 6280, iif(n % 5, 'signed_in', 'reset_asked'), n * 7919 % {ACCOUNTS} + 1 FROM up;
{_COUNT.format(200_000)} INSERT INTO signins SELECT randomblob(20), n, NULL, {{now}} + 86400000 + n * 12000 FROM up;
{_COUNT.format(50_000)} INSERT INTO changes (public_id, event, at)
    SELECT public_id, 'address_changed', {{now}} FROM up JOIN accounts ON id = n * 19;
COMMIT;
"""


@contextmanager
def big_shop():
    with Shopdoor(customers=ACCOUNTS) as system:
        db, now = system.shop.home.db, system.shop.now()
        with db.exclusive() as sqlite:
            sqlite.executescript(
                "PRAGMA cache_size = -500000;" + _HISTORY.format(now=now, start=now - 30 * DAY + DAY // 10)
            )
        db.empty_wal(10)
        db.close()
        os.sync()
        yield system


def _run(system, *arguments):
    return time_to_exit(lambda: system.start([*system.program, *arguments]))


def _page_times(system):
    _run(system, "send")
    customer, admin, guest = signed_in(system, "c1@example.com"), admin_client(system), Client(system)
    customer.post(system.forgot, "c2@example.com")
    _run(system, "send")
    token = system.server.mails[-1].token
    spread = system.customers // 2000  # the upper half is left for the drain

    def known(number):
        return f"c{number * spread + spread - 1}@example.com"

    asks = {f"`{path}`": (customer, path, None) for path in ("/signup", "/", "/session", "/auth/nginx", "/health")}
    asks["`/link`"] = (customer, f"/link?t={token}", None)
    for path in ("", "unknown", "unknown?page=700", "customers/9", "audit", "audit?event=erased&admins=1"):
        asks[f"`/admin/{path}`"] = (admin, f"/admin/{path}", None)
    asks["`/admin/audit`, by day and event"] = (
        admin,
        f"/admin/audit?event=reset_asked&until={_half_a_year_ago()}",
        None,
    )
    asks["`/changes`, a full page"] = (Client(system, Authorization=f"Bearer {SHOP_KEY}"), "/changes", None)
    asks["Admin search for an address"] = (admin, "/admin/customers", known)
    results = re.search(r"Location: (\S+)", admin.post("/admin/customers", "zq").text)[1]
    asks["Admin search for a part that matches nothing"] = (admin, results, None)
    asks["The customers behind a figure"] = (admin, "/admin/customers?purpose=reset&days=7&stage=unopened", None)
    asks["Signup post"] = (customer, system.signup, lambda number: known(number).replace(".com", ".org"))
    asks["Forgot-password post"] = (customer, system.forgot, known)
    asks["Code form post"] = (guest, "/check-mail", known)
    asks["Sign-in post"] = (guest, "/login", known)
    times = {}
    for label, (client, path, address) in asks.items():
        count = 1000 if path in (system.signup, system.forgot) else 50
        answers = [client.post(path, address(n)) if address else client.get(path) for n in range(count)]
        assert all(answer.status < 400 for answer in answers), label
        times[f"{label}, ms"] = 1000 * statistics.median(answer.seconds for answer in answers)
    erasures = []
    for number in range(20, 25):
        erasures.append(admin.get(f"/admin/customers/{number}/erase", {}))
    times["Admin erase post, ms"] = 1000 * statistics.median(answer.seconds for answer in erasures)
    _run(system, "send")
    return times


def _half_a_year_ago():
    return time.strftime("%Y-%m-%d", time.gmtime(time.time() - 180 * 86400))


def _command_times(system):
    backup = system.folder / "backup.zip"
    commands = {
        "send": ["send"],
        "status": ["status"],
        "export": ["export"],
        "export --audit": ["export", "--audit"],
        "export EMAIL": ["export", "c5@example.com"],
        "erase EMAIL": ["erase", "c5@example.com", "--yes"],
        "upgrade": ["upgrade"],
        "backup": ["backup", backup],
        "restore": ["restore", backup, "--home", system.folder / "restored"],
    }
    return {f"`{label}`, seconds": _run(system, *command)[0] for label, command in commands.items()}


def _longest_retention_lock(system):
    """Three days fall due at once. Each write transaction is timed whole, from outside."""
    shop, longest = system.shop, 0
    write = shop.home.db.write

    @contextmanager
    def timed_write():
        nonlocal longest
        began = time.perf_counter()
        with write() as tx:
            yield tx
        longest = max(longest, time.perf_counter() - began)

    shop.home.db.write = timed_write
    shop.skip(3 * 86400)
    maintenance.sweep(shop.home)
    shop.skip(3600)
    while maintenance.sweep(shop.home):
        pass
    return 1000 * longest


def _survey(system):
    found = {"Database, MiB": system.database.stat().st_size / 2**20} | _page_times(system)
    free = system.customers // 2
    for turn, delay in enumerate((0, 0.05)):
        rate, _ = time_drain(system, delay, first=free + 1000 * turn)
        found[f"Drain of 1,000 at {1000 * delay:.0f} ms, seconds"] = 1000 / rate
    began = time.perf_counter()
    system.shop.home.db.rebuild()
    found["A rebuild after an erasure, for which forms wait, seconds"] = time.perf_counter() - began
    return found | _command_times(system) | {"Retention's longest write lock, ms": _longest_retention_lock(system)}


def scale():
    with Shopdoor(customers=4000) as small:
        columns = {"A new shop": _survey(small)}
    with big_shop() as big:
        columns["Ten times a big shop"] = _survey(big)
    print_columns("Scale", columns)


def soak():
    """An hour of signups, resets, codes, sign-ins, checks and admin pages, under the cron line."""
    with Shopdoor(customers=100_000) as system:
        system.server.fate = lambda recipient: system.server.mails.clear() or 0.05
        visitor, customer, admin = Client(system), signed_in(system, "c0@example.com"), admin_client(system)
        rows, wrong = [], 0
        for minute in range(1, 61):
            sender = system.start([*system.sender, "--stay", 60])
            each = {"seconds": 59, "clients": 1, "first": 1500 * minute, "most": 1500}
            loads = [
                visitor.start_load(system.signup, "newNUMBER@example.com", status=302, **each),
                visitor.start_load(system.forgot, "cNUMBER@example.com", status=302, **each),
                visitor.start_load("/check-mail", "cNUMBER@example.com", status=200, **each),
                visitor.start_load("/login", "cNUMBER@example.com", status=302, **each),
                customer.start_load("/session", status=200, **each),
                admin.start_load("/admin/", status=200, **each),
            ]
            rate, unexpected = map(sum, zip(*(wait() for wait in loads), strict=True))
            wrong += int(unexpected)
            if minute == 1 or minute % 10 == 0:
                memory = statistics.median_low(time.sleep(0.05) or web_memory(system) for _ in range(9))
                rows.append([minute, rate, wrong, memory, mebibytes(sender.pid)])
        header = ["Minute", "Requests a second", "Wrong statuses so far", "Web service, MiB (PSS)", "Sender, MiB"]
        print_table("Mixed load", header, rows)


def importing():
    with Shopdoor(customers=1) as system:
        file, client = system.folder / "customers.csv", Client(system)
        with file.open("w") as out:
            out.write("ID,user_login,user_pass,user_email,display_name\n")
            for n in range(100_000):
                scattered = n * 7919 % 100_000
                out.write(f"{n},user{n},$P$B{n:030},first.last{scattered}@host{n % 5000}.example.com,Zoë {n}\n")
        seconds, peak = _run(system, "import", file)
        file.write_text(file.read_text().replace("first.", "other.").replace("\n", "\nb").removesuffix("b"))  # new ids
        again, waits = system.start([*system.program, "import", file]), []
        while again.poll() is None:
            waits.append(client.post(system.forgot, "c0@example.com").seconds)
            time.sleep(0.02)
        assert system.shop.column("SELECT count(*) FROM accounts") == [200_001]
    header = ["Seconds", "Peak MiB", "Slowest form post meanwhile, ms"]
    print_table("Import of 100,000 rows", header, [[seconds, peak, 1000 * max(waits)]])
