"""Pages, the drain, and the time from form to mail server."""

import os
import random
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from bench.clients import Client, queue_resets, time_to_exit, web_memory
from bench.systems import CUSTOMERS, SYSTEMS, WORK, FlaskSecurity, Shopdoor, all_systems
from bench.tables import print_columns, print_table
from tests.support.limiters import AtOnce, SlidingWindow
from tests.support.shop import PASSWORD, wait_for

ROUNDS, SECONDS = 3, 4


def pages():
    """The systems take turns in each round, and a figure is the median of its rounds."""
    with all_systems() as systems:
        rounds = [{name: _page_rates(system, turn) for name, system in systems.items()} for turn in range(ROUNDS)]
        columns = {
            name: {label: statistics.median(each[name][label] for each in rounds) for label in rounds[0][name]}
            | {"Master and two workers afterwards, MiB (PSS)": web_memory(system)}
            for name, system in systems.items()
        }
    print_columns("Requests a second", columns)


def _page_rates(system, turn):
    client, signing_up = Client(system), Client(system, system.signup)
    answer = 200 if isinstance(system, FlaskSecurity) else 302
    rates = {
        "Form page": client.rate(system.forgot, status=200, seconds=SECONDS),
        "Forgot-password post": client.rate(
            system.forgot, "cNUMBER@example.com", status=answer, seconds=SECONDS, most=CUSTOMERS
        ),
        "Signup post": signing_up.rate(system.signup, f"new{turn}-NUMBER@example.com", status=302, seconds=SECONDS),
    }
    client.get(system.forgot)  # waits out the posts that wrk left behind
    if isinstance(system, Shopdoor):
        with Shopdoor(languages="en,ja") as translated:
            japanese = Client(translated, Accept_Language="ja")
            rates["Form page in Japanese"] = japanese.rate(system.forgot, status=200, seconds=SECONDS)
        wrong_codes = {"status": 200, "seconds": SECONDS, "first": 10**6 * turn}
        rates["Code form post, wrong code"] = client.rate("/check-mail", "cNUMBER@example.com", **wrong_codes)
        client.post("/login", "c0@example.com", keep_cookies=True)
        rates["`/session` check"] = client.rate("/session", status=200, seconds=SECONDS)
        guest = Client(system)  # signing in again would end the client's own sign-in
        rates["Sign-in post"] = guest.rate("/login", "cNUMBER@example.com", status=302, seconds=2, most=CUSTOMERS)
        for _ in range(6):  # so that both workers have loaded the word lists
            client.read_token("/change-password")
            page = client.get("/change-password", {"current_password": PASSWORD, "password": "password123"})
            assert "harder to guess" in page.text
    return rates


def time_drain(system, delay, connections=None, mails=1000, first=0):
    """Mails a second over the whole command, start-up included; and the sender's peak memory."""
    queue_resets(system, mails, first)
    system.server.mails.clear()
    system.server.fate = lambda recipient: delay
    seconds, peak = time_to_exit(lambda: system.start_sender(connections))
    assert len({mail.to for mail in system.server.mails}) == mails
    return mails / seconds, peak


def _drains(name, mails, rounds=1, delay=0, connections=None, round_trip=0):
    """The median run's rate and memory."""
    with SYSTEMS[name](customers=mails * rounds, round_trip=round_trip) as system:
        return statistics.median_low(time_drain(system, delay, connections, mails, mails * n) for n in range(rounds))


def drain():
    cases = {
        "50 ms round trips, 5 connections, 300 mails": {"mails": 300, "round_trip": 0.05, "connections": 5},
        "50 ms round trips, 12 connections, 300 mails": {"mails": 300, "round_trip": 0.05, "connections": 12},
        "50 ms round trips, 12 connections, 3,000 mails": {"mails": 3000, "round_trip": 0.05, "connections": 12},
        "Answer in 50 ms, 12 connections, 1,000 mails": {"mails": 1000, "delay": 0.05, "connections": 12},
        "Instant server, default connections, 1,000 mails": {"mails": 1000, "rounds": ROUNDS},
        "Instant server, default connections, 10,000 mails": {"mails": 10_000},
    }
    columns = {name: {} for name in ("Shopdoor", "allauth + post_office", "allauth + mailer, tuned")}
    for label, case in cases.items():
        for name, column in columns.items():
            if "mailer" not in name or "connections" not in case:  # django-mailer has one connection
                column[label], peak = _drains(name, **case)
                if case["mails"] == 10_000:
                    column["Sender's peak memory then, MiB"] = peak
    print_columns("Drain, mails a second", columns)


def throttles():
    """Under the cron line. The drains run at the same time, since each mostly waits."""
    at_once, per_second = "432 4.3.2 Concurrent connections limit exceeded", "454 Throttling failure"

    def three_at_once(server, mails):
        limiter = AtOnce(3)
        server.fate = lambda recipient: 0.3 if limiter.admits(time.monotonic(), 0.3) else at_once
        return mails * 0.3 / 3

    def fourteen_a_second(server, mails):
        limiter = SlidingWindow(14, 1)
        server.fate = lambda recipient: 0.02 if limiter.admits(time.monotonic(), 0) else per_second
        return (mails - 1) // 14

    def ten_on_a_connection(server, mails):
        server.fate = lambda recipient: 0.3
        server.refuse = lambda phase, recipient, carried: carried >= 10 and "451 4.7.0 Enough"
        return mails * 0.3 / 12

    def measure(limit, mails):
        with Shopdoor(customers=mails) as system:
            queue_resets(system, mails)
            least = limit(system.server, mails)
            began = time.monotonic()
            while len(system.server.mails) < mails:
                system.start([*system.sender, "--stay", 60])
                next_run = time.monotonic() + 60
                while len(system.server.mails) < mails and time.monotonic() < next_run:
                    time.sleep(0.1)
            seconds = time.monotonic() - began
            assert len({mail.to for mail in system.server.mails}) == len(system.server.mails) == mails
            label = limit.__name__.replace("_", " ").capitalize()
            return [label, mails, float(least), seconds, seconds / least, len(system.shop.outcomes) / mails]

    cases = [(three_at_once, 60), (three_at_once, 600), (fourteen_a_second, 300), (fourteen_a_second, 1500)]
    with ThreadPoolExecutor(6) as threads:
        rows = list(
            threads.map(lambda case: measure(*case), [*cases, *((ten_on_a_connection, n) for n in (300, 3000))])
        )
    header = ["The server takes", "Mails", "Least seconds", "Seconds", "Ratio", "Attempts a mail"]
    print_table("Throttled relays", header, rows)


@contextmanager
def _slow_syncs(milliseconds):
    shim = WORK / "slow_sync.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, Path(__file__).with_name("slow_sync.c")], check=True)
    with mock.patch.dict(os.environ, LD_PRELOAD=str(shim), SYNC_MS=str(milliseconds)):
        yield


def slow_disk():
    columns = {}
    for name in ("Shopdoor", "allauth + post_office", "allauth + mailer, tuned"):
        with _slow_syncs(5), SYSTEMS[name]() as system:
            drained, _ = time_drain(system, 0, mails=1000)
            posts = Client(system).rate(system.forgot, "cNUMBER@example.com", status=302, seconds=8, most=CUSTOMERS)
        columns[name] = {"Forgot-password posts a second": posts, "Drain of 1,000, mails a second": drained}
    print_columns("With 5 ms disk syncs", columns)
    with _slow_syncs(10), Shopdoor(customers=6000) as system:
        for number in range(5000):
            system.shop.ask(f"c{number}@example.com")
        client, sender, waits = Client(system), system.start_sender(), []
        while sender.poll() is None and len(waits) < 300:
            waits.append(client.post(system.forgot, f"c{5000 + len(waits)}@example.com").seconds)
            time.sleep(0.02)
    row = [len(waits), 1000 * statistics.median(waits), 1000 * max(waits)]
    print_table("Posts beside a busy sender, with 10 ms syncs", ["Posts", "Median, ms", "Longest, ms"], [row])


def latency():
    """Each system's cron command starts every 60 seconds, with two posts a second at random for two minutes."""
    chance = random.Random(1)
    posts = sorted(chance.uniform(1, 121) for _ in range(240))
    with Shopdoor() as shopdoor, SYSTEMS["allauth + post_office"]() as peer:
        shopdoor.sender = [*shopdoor.sender, "--stay", 60]
        systems = {"Shopdoor": shopdoor, "allauth + post_office": peer}
        clients, asked, began = {system: Client(system) for system in systems.values()}, {}, time.time()
        for at, number in sorted([*((at, n) for n, at in enumerate(posts)), *((60 * n, -1) for n in range(4))]):
            time.sleep(max(began + at - time.time(), 0))
            for system, client in clients.items():
                if number < 0:
                    system.start_sender()
                else:
                    asked[system, f"c{number}@example.com"] = time.time()
                    client.post(system.forgot, f"c{number}@example.com")
        wait_for(lambda: len(peer.server.mails) == len(shopdoor.server.mails) == len(posts))
        rows = []
        for name, system in systems.items():
            waits = sorted(mail.at - asked[system, mail.to] for mail in system.server.mails)
            rows.append([name, statistics.mean(waits), statistics.quantiles(waits, n=20)[-1], waits[-1]])
    print_table("Form to mail server under cron, seconds", ["", "Mean", "p95", "Longest"], rows)


def sender():
    with Shopdoor() as system:
        system.server.fate = lambda recipient: 0.05
        process = system.start([*system.sender, "--stay", 60])
        time.sleep(3)
        before = _cpu_seconds(process.pid)
        time.sleep(30)
        idle = (_cpu_seconds(process.pid) - before) / 30
        process.terminate()
        process.wait()

        for number in range(5000):
            system.shop.ask(f"new{number}@example.com")
        client = Client(system)
        system.start([*system.sender, "--stay", 60])
        wait_for(lambda: len(system.server.mails) > 100)
        waits = []
        for number in range(10):
            asked, address = time.time(), f"c{number}@example.com"
            client.post(system.forgot, address)
            waits.append(wait_for(lambda address=address: system.server.to(address))[0].at - asked)
    rows = [
        ["Idle sender, % of a core", 100 * idle],
        ["A reset behind 5,000 signups, longest of 10, seconds", max(waits)],
    ]
    print_table("Shopdoor's sender", ["", "Measured"], rows)


def _cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
