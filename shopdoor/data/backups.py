"""A backup is one zip file: the database, the settings, the overrides and the deploy files, and never the key."""

import errno
import os
import shutil
import sqlite3
import zipfile
import zlib
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import BinaryIO, NamedTuple

from shopdoor import audit, migrations
from shopdoor.accounts import customers
from shopdoor.accounts.rows import Account
from shopdoor.clock import local, system_clock
from shopdoor.database import Database, DatabaseProblem, Tx
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, DEPLOY, IN_USE, KEY, OVERRIDES, SETTINGS, check_owner, open_database, write_key
from shopdoor.outbox import intents, leases
from shopdoor.settings import read_file, save_settings

SET_ASIDE = "set-aside"  # the folder for what a restore replaces, and for an upgrade's backup
_FOLDERS = (*OVERRIDES, DEPLOY)
_CARRIED = {  # the rows of a replaced database that stand
    "accounts": "state <> 'stranger'",
    "admins": "true",
    "changes": "event = 'erased'",
    "audit": "id > (SELECT coalesce(max(id), 0) FROM main.audit)",
}
_CHANGING = "email, state, email_verified, password_hash, imported_cost"
_DATED = "shopdoor-????-??-??-??????.zip"


class Restored(NamedTuple):
    set_aside: Path | None  # holds what was replaced, if anything was
    age: timedelta
    up_to_date: bool  # whether it is known what happened to accounts since
    key_is_new: bool


def back_up(home: Path, target: Path) -> None:
    """The target appears only once it is whole and verified."""
    real_target = Path(os.path.realpath(target))  # Path.resolve raises RuntimeError on a loop of links
    if real_target.parent == home.resolve() and target.name.startswith((SETTINGS, KEY, DATABASE, IN_USE)):
        raise Problem(f"{target} is one of the home's own files. Choose another name.")
    if any(real_target.is_relative_to(os.path.realpath(home / folder)) for folder in _FOLDERS):
        raise Problem(f"{target} is among the files that the pages serve or a backup holds. Choose another folder.")
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise Problem(f"{target} must be a file name in a folder that exists.")
    with closing(open_database(home)) as db, TemporaryDirectory(prefix=".backup-", dir=target.parent) as work:
        copy, archive = Path(work, DATABASE), Path(work, "backup.zip")
        db.copy_to(copy)
        _check_database(copy)
        archive.touch(0o600)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as zipped:
            zipped.write(copy, DATABASE)
            for file in [home / SETTINGS, *(file for folder in _FOLDERS for file in _files_in(home / folder))]:
                zipped.write(file, file.relative_to(home))
            zipped.comment = _manifest(zipped)
        with zipfile.ZipFile(archive) as zipped:
            if zipped.testzip():
                raise Problem("The backup did not read back as it was written. Check the disk.")
        _sync(archive)
        archive.replace(target)
        _sync(target.parent)


def back_up_dated(home: Path, folder: Path, keep: int) -> Path:
    """The nightly backup. Older copies go only once the new one is safe."""
    open_database(home).close()  # no folder for what is not a home
    folder.mkdir(0o700, exist_ok=True)
    target = folder / f"shopdoor-{_timestamp()}.zip"
    back_up(home, target)
    for old in sorted(set(folder.glob(_DATED)) - {target}, reverse=True)[keep - 1 :]:
        old.unlink()
    return target


def restore(home: Path, backup: BinaryIO) -> Restored:
    """The caller holds the home alone."""
    check_owner(home)
    with TemporaryDirectory(prefix=".restore-", dir=home if home.exists() else None) as work:
        staged = Path(work)
        age = datetime.now() - _unpack(backup, staged)
        for folder in OVERRIDES:
            (staged / folder).mkdir(0o700, exist_ok=True)
        with closing(Database(staged / DATABASE, system_clock)) as db:
            migrations.migrate(staged, db)
            up_to_date = _catch_up(db, home)
        with suppress(Problem, OSError):  # unreadable settings may be why the owner restores
            _keep_wiring(read_file(home / SETTINGS), staged / SETTINGS)
        home.mkdir(parents=True, exist_ok=True)
        home.chmod(0o700)
        aside = _swap_in(staged, home)
        if key_is_new := not (home / KEY).exists():
            write_key(home)
        _sync(home)
        return Restored(aside, age, up_to_date, key_is_new)


def end_all_access(tx: Tx) -> None:
    """End every link, sign-in and queued mail."""
    leases.end_all(tx)
    intents.revoke_everything(tx)
    tx.run("DELETE FROM signins")
    for account_id in tx.column("SELECT id FROM accounts WHERE state = 'stranger'"):
        customers.remove(tx, account_id)


def replace_key(home: Path) -> None:
    """The caller holds the home alone."""
    with closing(open_database(home)) as db:
        db.check_version()
        with db.write() as tx:
            end_all_access(tx)
            audit.record(tx, audit.Event.key_replaced)
        write_key(home)


def _files_in(folder: Path) -> list[Path]:
    """Links are followed, as they are when pages are served."""
    found = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return sorted(filter(Path.is_file, found))


def _manifest(zipped: zipfile.ZipFile) -> bytes:
    """A zip file checks each entry, but not that all are listed."""
    return b"Shopdoor backup of %d files" % len(zipped.namelist())


def _unpack(backup: BinaryIO, staged: Path) -> datetime:
    """Return when it was taken."""
    try:
        with zipfile.ZipFile(backup) as zipped:
            if not {DATABASE, SETTINGS} <= set(zipped.namelist()) or zipped.comment not in (b"", _manifest(zipped)):
                raise zipfile.BadZipFile
            for name in zipped.namelist():
                Path(zipped.extract(name, staged)).chmod(0o700 if name.endswith("/") else 0o600)
            taken = datetime(*zipped.getinfo(DATABASE).date_time)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # the disk's fault, not the file's
        raise Problem(f"{backup.name} is damaged, or is not a Shopdoor backup. Nothing was changed.") from None
    _check_database(staged / DATABASE)
    return taken


def _keep_wiring(present: dict[str, str], restored: Path) -> None:
    """The shop and the web server are not restored, so what ties Shopdoor to them stays, and no closed path opens."""
    kept = {name: present.get(name) for name in ("bind", "shop_address", "shop_key", "bridge")}
    closed = {
        *f"{present.get('closed_paths', '')} {read_file(restored).get('closed_paths', '')}".replace(",", " ").split()
    }
    save_settings(restored, **kept, closed_paths=",".join(sorted(closed)) or None)


def _check_database(path: Path) -> None:
    with closing(Database(path, system_clock)) as db:
        if not db.is_sound():
            raise Problem("The database fails its integrity check. Nothing was changed.")


def _catch_up(db: Database, home: Path) -> bool:
    """Bring in what happened since the backup. Return whether the database that it replaces could tell."""
    replaced = [home / DATABASE, *sorted(home.glob(f"{SET_ASIDE}/*/{DATABASE}"), reverse=True)]
    with db.write() as tx:
        end_all_access(tx)
    last_ids: list[tuple[str, int]] = []
    for path in replaced:  # often damaged, so take what can be read
        with suppress(DatabaseProblem), closing(Database(path, db.clock)) as old, old.read() as then, db.write() as tx:
            last_ids += then.tuples("SELECT name, seq FROM sqlite_sequence")
            erased = [{"id": each} for each in then.column("SELECT public_id FROM erasures")]
            tx.run_many("INSERT OR IGNORE INTO erasures VALUES (:id)", erased)
            with suppress(sqlite3.Error):
                customers.add_former_addresses(tx, then.column("SELECT fingerprint FROM former_addresses"))
    up_to_date = next((path for path in replaced if _carry_over(db, path)), None) == home / DATABASE
    with db.exclusive() as sqlite:
        sqlite.execute("PRAGMA journal_mode = WAL")
        migrations.keep_ids_unused(sqlite, last_ids)
    _carry_later_changes(db, home / DATABASE)
    with db.write() as tx:
        for account in tx.rows(Account, "SELECT * FROM accounts WHERE public_id IN erasures"):
            customers.erase(tx, account)
        tx.run("UPDATE admins SET password_hash = NULL WHERE NOT :known", known=up_to_date)
        _restate_changes(tx)
        audit.record(tx, audit.Event.restored)
    db.rebuild()
    return up_to_date


def _carry_over(db: Database, newer: Path) -> bool:
    """Take the accounts, admins and later events of a database that goes on from the backup. False if it cannot."""
    with suppress(DatabaseProblem), db.exclusive() as sqlite:
        sqlite.execute("ATTACH ? AS newer", [f"{newer.as_uri()}?mode=rw"])
        # Its trail has the backup's last event, or has aged past it. Then an id means the same in both.
        [(goes_on,)] = sqlite.execute(
            """SELECT count(*) = 0 OR max(id) < (SELECT min(id) FROM newer.audit)
                   OR (SELECT id, at, event FROM main.audit ORDER BY id DESC) IN (SELECT id, at, event FROM newer.audit)
               FROM main.audit"""
        )
        if not goes_on:
            return False
        sqlite.execute(
            """DELETE FROM main.accounts WHERE id NOT IN (SELECT id FROM newer.accounts) AND (public_id IN main.erasures
                   OR email IN (SELECT email FROM newer.accounts WHERE state <> 'stranger'))"""
        )
        sqlite.executescript("PRAGMA foreign_keys = OFF; BEGIN")  # or a replaced account would lose its mail's history
        for table, rows in _CARRIED.items():
            columns = "SELECT name FROM pragma_table_info(?1, 'main') JOIN pragma_table_info(?1, 'newer') USING (name)"
            names = ", ".join(name for (name,) in sqlite.execute(columns, [table])) or "*"
            sqlite.execute(f"REPLACE INTO main.{table} ({names}) SELECT {names} FROM newer.{table} WHERE {rows}")
        sqlite.commit()
        return True
    return False


def _carry_later_changes(db: Database, replaced: Path) -> None:
    """From a database that was itself restored from an older backup, where the same id may be somebody else."""
    with suppress(DatabaseProblem), db.exclusive() as sqlite:
        sqlite.execute("ATTACH ? AS newer", [f"{replaced.as_uri()}?mode=rw"])
        sqlite.execute(
            f"""INSERT INTO main.accounts (public_id, external_id, imported, created_at, {_CHANGING})
            SELECT public_id, external_id, imported, created_at, {_CHANGING} FROM newer.accounts WHERE id IN (
                SELECT account_id FROM newer.audit WHERE at > (SELECT max(at) FROM main.audit)
                AND id > (SELECT min(id) FROM newer.audit WHERE event = 'restored')
                AND event IN ('confirmed', 'password_changed', 'password_reset', 'moved', 'disabled', 'enabled'))
            ON CONFLICT DO UPDATE SET ({_CHANGING}) = (excluded.{_CHANGING.replace(", ", ", excluded.")})"""
        )


def _restate_changes(tx: Tx) -> None:
    """A shop that starts again from an empty cursor learns of every erasure, and then every address and state."""
    tx.run("DELETE FROM changes WHERE event <> 'erased'")
    insert = "INSERT INTO changes (public_id, external_id, event, at) SELECT public_id,"
    tx.run(f"{insert} NULL, 'erased', :now FROM erasures WHERE public_id NOT IN (SELECT public_id FROM changes)")
    for event in ("'address_changed'", "iif(state = 'active', 'enabled', 'disabled')"):
        tx.run(f"{insert} external_id, {event}, :now FROM accounts WHERE state IN ('active', 'disabled')")


def _swap_in(staged: Path, home: Path) -> Path | None:
    folders = [folder for folder in _FOLDERS if (staged / folder).is_dir()]
    names = [f"{DATABASE}-wal", f"{DATABASE}-shm", DATABASE, SETTINGS, *folders]
    present = [name for name in names if (home / name).exists()]
    if aside := new_folder_aside(home) if present else None:
        for name in present:
            (home / name).rename(aside / name)
    for name in [SETTINGS, *folders, DATABASE]:  # the database last: without it nothing starts
        shutil.move(staged / name, home / name)
        _sync(home / name)
    return aside


def new_folder_aside(home: Path) -> Path:
    (home / SET_ASIDE).mkdir(0o700, exist_ok=True)
    return Path(mkdtemp(prefix=f"{_timestamp()}-", dir=home / SET_ASIDE))


def _timestamp() -> str:
    return f"{local(system_clock(), UTC):%Y-%m-%d-%H%M%S}"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
