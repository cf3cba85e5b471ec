"""Checks of an installation, each with its remedy. Those of the home itself are here. Nothing is changed."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from shopdoor import SCHEMA, migrations
from shopdoor.clock import Times
from shopdoor.database import DatabaseProblem
from shopdoor.errors import Problem, describe
from shopdoor.home import DATABASE, IN_USE, KEY, SETTINGS, Home, check_owner, last_heartbeat, open_home, user_name
from shopdoor.monitoring.alerts import Status, alerts


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "PROBLEM"]  # a note is worth knowing, or could not be checked
    text: str


Check = Callable[[Home], Iterator[Finding]]
ok, note, problem = partial(Finding, "ok"), partial(Finding, "note"), partial(Finding, "PROBLEM")
_LEAST_FREE = 100 << 20


def files(path: Path) -> Iterator[Finding]:
    faults = []
    for file in [path, *(each for name in (SETTINGS, KEY, IN_USE, f"{DATABASE}*") for each in path.glob(name))]:
        status, wanted = file.stat(), 0o700 if file.is_dir() else 0o600
        if status.st_uid != os.geteuid():
            faults.append(f"{file} belongs to another user. Run: sudo chown {user_name(os.geteuid())} {file}")
        elif status.st_mode & 0o077 or (DATABASE in file.name and not status.st_mode & 0o200):
            faults.append(f"{file} has mode {status.st_mode & 0o777:o}. Run: chmod {wanted:o} {file}")
    yield from map(problem, faults) if faults else [ok("The home's files have the right owner and modes")]


def database(home: Home) -> Iterator[Finding]:
    with home.db.read() as tx:
        present = {name: sql for _, name, sql in tx.tuples(migrations.SCHEMA_OBJECTS)}
    # A migration may spell a table differently, but an index or a trigger is made anew.
    changed = [(kind, name) for kind, name, sql in migrations.wanted_objects() if present.get(name) != sql]
    if faults := [name for kind, name in changed if name not in present or kind != "table"]:
        yield problem(f"The schema lacks or has altered: {', '.join(faults)}. Recreate as in {SCHEMA}.")
    elif not home.db.is_sound():
        yield problem("The database is damaged. Restore a backup.")
    else:
        yield ok("The database has its whole schema, and passes its integrity check")
    free, needed = shutil.disk_usage(home.path).free, max(_LEAST_FREE, 2 * home.db.path.stat().st_size)
    text = f"The disk has {free >> 20:,} MiB free"
    yield ok(text) if free >= needed else problem(f"{text}. Free at least {needed >> 20:,} MiB.")


def upkeep(home: Home) -> Iterator[Finding]:
    """An overdue backup raises an alert, which `sender` reports."""
    with home.db.read() as tx:
        if not tx.value("SELECT count(password_hash) FROM admins"):
            yield note("There is no admin. Add one: shopdoor admin add EMAIL")
    if last := last_heartbeat(home.path, "backed_up"):
        yield ok(f"The last backup was at {Times(tx.now, home.settings.zone)(last)}")
    else:
        yield note("No backup has run yet. Cron takes one each night at 03:17.")


def sender(home: Home) -> Iterator[Finding]:
    with home.db.read() as tx:
        status, raised = Status(tx, home), alerts(tx, home)
    if status.last_run_at and not status.sender_stopped:
        yield ok(f"The sender last ran at {Times(tx.now, home.settings.zone)(status.last_run_at)}")
    yield from ((problem if each.level == "outage" else note)(f"{each.message} {each.remedy}") for each in raised)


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
    with closing(home):
        for check in [database, upkeep, sender, *further]:
            try:
                yield from check(home)
            except Exception as error:  # a broken home must not hide the later checks
                yield _failure(error)


def _failure(error: Exception) -> Finding:
    if isinstance(error, DatabaseProblem):
        return problem(f"{error} If it is damaged, restore a backup.")
    return problem(str(error) if isinstance(error, Problem | OSError) else f"A check broke off: {describe(error)}.")
