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


def addresses(numbers, ending="com"):
    return [f"c{number}@example.{ending}" for number in numbers]


def compare(system, path, numbers, extra=None):
    """Known against unknown addresses, which are alike in length and order."""
    return race(system, path, addresses(numbers), addresses(numbers, "org"), extra)


def race(system, path, these, those, extra=None):
    """Interleaved at random."""
    client, times = Client(system, system.forgot if path == "/check-mail" else path), ([], [])
    turns = [(side, address) for side, group in enumerate((these, those)) for address in group]
    random.Random(path).shuffle(turns)
    for side, address in turns:
        answer = client.get(path, {"email": address} | extra) if extra else client.post(path, address)
        assert answer.status < 400
        times[side].append(answer.seconds)
    return auc(*times)


def timing():
    columns = {}
    for name in (name for name in SYSTEMS if name != "allauth + mailer"):
        with SYSTEMS[name](customers=4 * SAMPLES) as system:
            ours = isinstance(system, Shopdoor)
            compare(system, system.forgot, range(200))  # warms both workers
            forgot, signup = range(1000, 1000 + SAMPLES), range(2000, 2000 + (SAMPLES if ours else HASHED_SAMPLES))
            columns[name] = {
                "Forgot-password, first request": compare(system, system.forgot, forgot),
                "Signup, first request": compare(system, system.signup, signup),
            } | (_repeats(system, forgot, signup) if ours else {})
    print_columns("Timing AUC, known against unknown addresses", columns)


def _repeats(system, forgot, signup):
    found = {
        "Forgot-password, repeated": compare(system, system.forgot, forgot),
        "Signup, repeated": compare(system, system.signup, signup),
        "Signup after a forgot-password": compare(system, system.signup, forgot),
    }
    fresh, wrong = addresses(range(3000, 3000 + SAMPLES)), {"password": "not the password"}
    found["Known addresses only: first request against repeat"] = race(system, system.forgot, fresh, addresses(signup))
    system.start_sender().wait()
    found["Forgot-password, repeated after the sender ran"] = compare(system, system.forgot, forgot)
    code = {"page": "forgot-password", "code": "12345678"}
    found["Wrong code, after a request"] = compare(system, "/check-mail", forgot, code)
    found["Wrong code, with no request"] = compare(system, "/check-mail", range(200, 1000), code)
    found["Wrong code, known addresses only: with a request against without"] = race(
        system, "/check-mail", fresh[:800], addresses(range(200, 1000)), code
    )
    found["Failed sign-in"] = compare(system, "/login", range(SAMPLES), wrong)
    imported = bcrypt.hashpw(b"old", bcrypt.gensalt(8)).decode()
    system.shop.sql(
        "UPDATE accounts SET password_hash = ?, imported_cost = 'bcrypt 256' WHERE state = 'active'", imported
    )
    found["Failed sign-in, imported bcrypt hashes"] = compare(system, "/login", range(SAMPLES), wrong)
    return found
