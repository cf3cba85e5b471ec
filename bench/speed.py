"""Pages, the drain, and the time from form to mail server."""

import os
import random
import statistics
import time
from pathlib import Path

from bench.clients import Client, mebibytes, queue_resets, time_to_exit
from bench.systems import CUSTOMERS, SYSTEMS, FlaskSecurity, Shopdoor, all_systems
from bench.tables import print_columns, print_table
from tests.support.shop import PASSWORD, wait_for

ROUNDS, SECONDS = 3, 4


def pages():
    """The systems take turns in each round, and a figure is the median of its rounds."""
    with all_systems() as systems:
        rounds = [{name: _page_rates(system, turn) for name, system in systems.items()} for turn in range(ROUNDS)]
        columns = {
            name: {label: statistics.median(each[name][label] for each in rounds) for label in rounds[0][name]}
            | {"Worker memory afterwards, MiB": max(map(mebibytes, system.workers))}
            | {"Worker's peak memory, MiB": max(mebibytes(pid, "VmHWM") for pid in system.workers)}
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
        client.post("/login", "c0@example.com", keep_cookies=True)
        rates["`/session` check"] = client.rate("/session", status=200, seconds=SECONDS)
        guest = Client(system)  # signing in again would end the client's own sign-in
        rates["Sign-in post"] = guest.rate("/login", "cNUMBER@example.com", status=302, seconds=2, most=CUSTOMERS)
        for _ in range(6):  # so that both workers have loaded the word lists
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


def drain():
    cases = {
        "Answer in 50 ms, default connections": (0.05, None),
        "Answer in 50 ms, 5 connections": (0.05, 5),
        "Answer in 50 ms, 12 connections": (0.05, 12),
        "Answer in 0 ms, default connections": (0, None),
    }
    columns = {name: {} for name in ("Shopdoor", "allauth + mailer, tuned", "allauth + post_office")}
    for label, (delay, connections) in cases.items():
        for name, column in columns.items():
            if name == "allauth + mailer, tuned" and connections:
                continue  # django-mailer has one connection
            rounds = 1 if delay else ROUNDS
            with SYSTEMS[name](customers=1000 * rounds) as system:
                runs = [time_drain(system, delay, connections, first=1000 * turn) for turn in range(rounds)]
            column[label], peak = statistics.median_low(runs)
            if not delay:
                column["Sender's peak memory, MiB"] = peak
    print_columns("Drain of 1,000 mails, mails a second", columns)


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
