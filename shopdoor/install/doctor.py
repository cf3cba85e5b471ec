"""Checks of an installation, each with its remedy. Those of the home itself are here. Nothing is changed."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from shopdoor import SCHEMA, migrations
from shopdoor.database import DatabaseProblem
from shopdoor.errors import Problem, describe
from shopdoor.home import (
    DATABASE,
    DEPLOY,
    IN_USE,
    KEY,
    SETTINGS,
    Home,
    check_owner,
    last_heartbeat,
    open_home,
    user_name,
)
from shopdoor.monitoring.alerts import alerts
from shopdoor.monitoring.status import current_status
from shopdoor.monitoring.wording import Times


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "PROBLEM"]
    text: str


def ok(text: str) -> Finding:
    return Finding("ok", text)


def note(text: str) -> Finding:
    """Worth knowing, or could not be checked. It does not fail the command."""
    return Finding("note", text)


def problem(text: str) -> Finding:
    return Finding("PROBLEM", text)


_LEAST_FREE = 100 << 20


def files(path: Path) -> Iterator[Finding]:
    faults = []
    for file in [path, *(each for name in (SETTINGS, KEY, IN_USE, f"{DATABASE}*") for each in path.glob(name))]:
        status, wanted = file.stat(), 0o700 if file.is_dir() else 0o600
        if status.st_uid != os.geteuid():
            faults.append(
                f"{file} belongs to {user_name(status.st_uid)}. Run: sudo chown {user_name(os.geteuid())} {file}"
            )
        elif status.st_mode & 0o077 or (DATABASE in file.name and not status.st_mode & 0o200):
            faults.append(f"{file} has mode {status.st_mode & 0o777:o}. Run: chmod {wanted:o} {file}")
    yield from map(problem, faults) if faults else [ok("The home's files have the right owner and modes")]
    for file in sorted(path.glob(f"{DEPLOY}/*.new")):
        yield note(f"{file} is from an upgrade. Copy your edits into it, let it replace {file.stem}, and install it.")


def schema(home: Home) -> Iterator[Finding]:
    with home.db.read() as tx:
        present = {name: sql for _, name, sql in tx.tuples(migrations.SCHEMA_OBJECTS)}
    # A migration may spell a table differently, but an index or a trigger is made anew.
    changed = [(kind, name) for kind, name, sql in migrations.wanted_objects() if present.get(name) != sql]
    if faults := [name for kind, name in changed if name not in present or kind != "table"]:
        yield problem(f"The schema lacks or has altered: {', '.join(faults)}. Recreate as in {SCHEMA}.")
    else:
        yield ok("The schema has all its tables, unique indexes and triggers")


def integrity(home: Home) -> Iterator[Finding]:
    if home.db.is_sound():
        yield ok("The database passes its integrity check")
    else:
        yield problem("The database is damaged. Restore a backup.")


def disk(home: Home) -> Iterator[Finding]:
    free, needed = shutil.disk_usage(home.path).free, max(_LEAST_FREE, 2 * home.db.path.stat().st_size)
    text = f"The disk has {free >> 20:,} MiB free"
    yield ok(text) if free >= needed else problem(f"{text}. Free at least {needed >> 20:,} MiB.")


def admins(home: Home) -> Iterator[Finding]:
    with home.db.read() as tx:
        count = tx.value("SELECT count(password_hash) FROM admins")
    if not count:
        yield note("There is no admin. Add one: shopdoor admin add EMAIL")


def backups(home: Home) -> Iterator[Finding]:
    """One that is overdue raises an alert, which `sender` reports."""
    now = home.db.clock()
    if last := last_heartbeat(home.path, "backed_up", now):
        yield note(f"The last nightly backup was at {Times(now, home.settings.zone)(last)}")
    else:
        yield note("No nightly backup has run yet. It runs at 03:17 once deploy/crontab is installed.")


def sender(home: Home) -> Iterator[Finding]:
    with home.db.read() as tx:
        status = current_status(tx, home.settings)
        raised = alerts(tx, status)
    if status.last_run_at and not status.sender_stopped:
        yield ok(f"The sender last ran at {Times(tx.now, home.settings.zone)(status.last_run_at)}")
    yield from (problem(f"{alert.message} {alert.remedy}") for alert in raised)


Check = Callable[[Home], Iterator[Finding]]


def examine(path: Path, further: list[Check]) -> Iterator[Finding]:
    try:
        check_owner(path)
        if path.is_dir():
            yield from files(path)
        home = open_home(path)
    except Exception as error:
        yield _failure(error)
        return
    yield ok(f"The settings and the key in {path} are good")
    failures = set()
    with closing(home):
        for check in [schema, integrity, disk, admins, backups, sender, *further]:
            try:
                yield from check(home)
            except Exception as error:  # a broken home must not hide the later checks
                if (failure := _failure(error)) not in failures:
                    failures.add(failure)
                    yield failure


def _failure(error: Exception) -> Finding:
    if isinstance(error, DatabaseProblem):
        return problem(f"{error} If it is damaged, restore a backup.")
    return problem(str(error) if isinstance(error, Problem | OSError) else f"A check broke off: {describe(error)}.")
