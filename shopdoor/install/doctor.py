"""Checks of an installation, each with its remedy. Nothing is changed, and no queued mail is sent."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from shopdoor import migrations
from shopdoor.assets import SCHEMA
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, IN_USE, KEY, SETTINGS, Home, check_owner, open_home, user_name
from shopdoor.install.overrides import check_page_templates
from shopdoor.monitoring.alerts import alerts
from shopdoor.monitoring.status import current_status
from shopdoor.monitoring.wording import Times
from shopdoor.outbox.purposes import Purpose
from shopdoor.reasons import Reason
from shopdoor.sending.compose import Composer
from shopdoor.sending.contract import Unavailable
from shopdoor.sending.transports import transport_for

_LEAST_FREE = 100 << 20


class Finding(NamedTuple):
    ok: bool
    text: str


def examine(path: Path, send_to: str | None) -> Iterator[Finding]:
    try:
        check_owner(path)
        if path.is_dir():
            yield from _files(path)
        home = open_home(path)
    except (Problem, OSError) as problem:
        yield Finding(False, str(problem))
        return
    yield Finding(True, f"The settings and the key in {path} are good")
    checks: list[Callable[[Home], Iterator[Finding]]] = [_schema, _integrity, _disk, _templates, _sender]
    with closing(home):
        for check in checks:
            try:
                yield from check(home)
            except Problem as problem:
                yield Finding(False, f"{problem} If it is damaged, restore a backup.")
        yield from _transport(home, send_to)


def _files(path: Path) -> Iterator[Finding]:
    faults = []
    for file in [path, *(each for name in (SETTINGS, KEY, IN_USE, f"{DATABASE}*") for each in path.glob(name))]:
        status, wanted = file.stat(), 0o700 if file.is_dir() else 0o600
        if status.st_uid != os.geteuid():
            faults.append(
                f"{file} belongs to {user_name(status.st_uid)}. Run: sudo chown {user_name(os.geteuid())} {file}"
            )
        elif status.st_mode & 0o077 or (DATABASE in file.name and not status.st_mode & 0o200):
            faults.append(f"{file} has mode {status.st_mode & 0o777:o}. Run: chmod {wanted:o} {file}")
    yield from (Finding(False, fault) for fault in faults)
    if not faults:
        yield Finding(True, "The home's files have the right owner and modes")


def _schema(home: Home) -> Iterator[Finding]:
    with home.db.read() as tx:
        present = {name: sql for _, name, sql in tx.tuples(migrations.SCHEMA_OBJECTS)}
    # A migration may spell a table differently, but an index or a trigger is made anew.
    changed = [(kind, name) for kind, name, sql in migrations.wanted_objects() if present.get(name) != sql]
    if faults := [name for kind, name in changed if name not in present or kind != "table"]:
        yield Finding(False, f"The schema lacks or has altered: {', '.join(faults)}. Recreate as in {SCHEMA}.")
    else:
        yield Finding(True, "The schema has all its tables, unique indexes and triggers")


def _integrity(home: Home) -> Iterator[Finding]:
    sound = home.db.is_sound()
    yield Finding(sound, "The database " + ("passes its integrity check" if sound else "is damaged. Restore a backup."))


def _disk(home: Home) -> Iterator[Finding]:
    free, needed = shutil.disk_usage(home.path).free, max(_LEAST_FREE, 2 * home.db.path.stat().st_size)
    remedy = "" if free >= needed else f". Free at least {needed >> 20:,} MiB."
    yield Finding(not remedy, f"The disk has {free >> 20:,} MiB free{remedy}")


def _templates(home: Home) -> Iterator[Finding]:
    try:
        check_page_templates(home)
    except Problem as problem:
        yield Finding(False, str(problem))
    for purpose in Purpose:
        try:
            Composer(home).compose(purpose, "0", 0, home.settings.mail_from, "token" if purpose.has_link else "")
        except Exception as error:  # an owner's template can raise anything
            yield Finding(False, f"The mail for {purpose} cannot be written: {error}. Mend it in templates/mail.")


def _sender(home: Home) -> Iterator[Finding]:
    with home.db.read() as tx:
        status = current_status(tx, home.settings)
        raised = alerts(tx, status)
    if status.last_run_at and not status.sender_stopped:
        yield Finding(True, f"The sender last ran at {Times(tx.now, home.settings.zone)(status.last_run_at)}")
    yield from (Finding(False, f"{alert.message} {alert.remedy}") for alert in raised)


def _transport(home: Home, send_to: str | None) -> Iterator[Finding]:
    transport = transport_for(home.settings)
    transport.timeout = 10
    passed: list[str] = []
    failure = None
    try:
        with closing(transport.connect(passed.append)) as session:
            session.check(passed.append)
        if send_to:
            mail = Composer(home).compose("test", secrets.token_hex(16), home.db.clock(), send_to)
            with closing(transport.connect()) as session:
                result = session.submit(mail, 0, lambda: True)
            if result.outcome != "accepted":
                passed.append("A test mail was tried" + (", and may have left" if result.outcome == "unknown" else ""))
                raise Unavailable(result.reason or Reason.ERROR)
            passed.append("The mail server took the test mail. Now look in the inbox, and in spam")
        if home.settings.postfix_log and transport.lookup_batch:
            list(transport.look_up([]))
            passed.append("The Postfix log can be read")
    except Unavailable as error:
        failure = error.reason
    yield from (Finding(True, step) for step in passed)
    if failure:
        yield Finding(False, f"Mail: {failure.what}. {failure.remedy}")
