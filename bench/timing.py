"""Does the time of an answer give an account away? An AUC of 0.5 is no signal; 0 or 1 is a sure one."""

import random
from bisect import bisect_left

import bcrypt

from bench.clients import Client
from bench.systems import SYSTEMS, Shopdoor
from bench.tables import print_columns

SAMPLES = 1000
HASHED_SAMPLES = 100  # where each post hashes a password


def auc(slower, faster):
    faster = sorted(faster)
    return sum(bisect_left(faster, seconds) for seconds in slower) / len(slower) / len(faster)


def compare(system, path, numbers, extra=None):
    """Known against unknown addresses, interleaved at random. Both kinds are of one length and sort among each other."""
    client, times = Client(system, path), {"com": [], "org": []}
    turns = [(number, ending) for number in numbers for ending in times]
    random.Random(path).shuffle(turns)
    for number, ending in turns:
        address = f"c{number}@example.{ending}"
        answer = client.get(path, {"email": address} | extra) if extra else client.post(path, address)
        assert answer.status < 400
        times[ending].append(answer.seconds)
    return auc(times["com"], times["org"])


def timing():
    columns = {}
    for name in SYSTEMS.keys() - {"the same, tuned"}:
        with SYSTEMS[name](customers=4 * SAMPLES) as system:
            ours = isinstance(system, Shopdoor)
            compare(system, system.forgot, range(200))  # warms both workers
            forgot, signup = range(1000, 1000 + SAMPLES), range(2000, 2000 + (SAMPLES if ours else HASHED_SAMPLES))
            columns[name] = {
                "Forgot-password, first request": compare(system, system.forgot, forgot),
                "Signup, first request": compare(system, system.signup, signup),
            } | (_repeats(system, forgot, signup) if ours else {})
    print_columns(
        "Timing AUC, known against unknown addresses", {name: columns[name] for name in SYSTEMS if name in columns}
    )


def _repeats(system, forgot, signup):
    found = {
        "Forgot-password, repeated": compare(system, system.forgot, forgot),
        "Signup, repeated": compare(system, system.signup, signup),
        "Signup after a forgot-password": compare(system, system.signup, forgot),
    }
    system.start_sender().wait()
    wrong = {"password": "not the password"}
    fresh = range(3000, 3000 + SAMPLES)
    compare(system, system.forgot, fresh)
    system.start_sender().wait()
    found["Forgot-password, repeated after the sender ran"] = compare(system, system.forgot, fresh)
    found["Failed sign-in"] = compare(system, "/login", range(SAMPLES), wrong)
    imported = bcrypt.hashpw(b"old", bcrypt.gensalt(8)).decode()
    system.shop.sql(
        "UPDATE accounts SET password_hash = ?, imported_cost = 'bcrypt 256' WHERE state = 'active'", imported
    )
    found["Failed sign-in, imported bcrypt hashes"] = compare(system, "/login", range(SAMPLES), wrong)
    return found
