"""A backup is one zip file: the database, the settings and the overrides, and never the key."""

import errno
import fcntl
import os
import shutil
import zipfile
import zlib
from contextlib import ExitStack, closing, suppress
from datetime import UTC
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from shopdoor import audit, markers, migrations
from shopdoor.accounts import admins, customers
from shopdoor.accounts.rows import Account, Admin
from shopdoor.clock import local, system_clock
from shopdoor.database import Database, DatabaseProblem, Tx
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, IN_USE, KEY, OVERRIDES, SETTINGS, check_owner, lock_home, open_database, write_key
from shopdoor.outbox import intents, leases

SET_ASIDE = "set-aside"  # the folder for what a restore replaces, and for an upgrade's backup


def back_up(home: Path, target: Path) -> None:
    """The target appears only once it is whole and verified."""
    if target.resolve().parent == home.resolve() and target.name.startswith((SETTINGS, KEY, DATABASE, IN_USE)):
        raise Problem(f"{target} is one of the home's own files. Choose another name.")
    if any(target.resolve().is_relative_to((home / folder).resolve()) for folder in OVERRIDES):
        raise Problem(f"{target} is among the files that the pages serve. Choose another folder.")
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise Problem(f"{target} must be a file name in a folder that exists.")
    with closing(open_database(home)) as db, TemporaryDirectory(prefix=".backup-", dir=target.parent) as work:
        copy, archive = Path(work, DATABASE), Path(work, "backup.zip")
        db.copy_to(copy)
        _check_database(copy)
        archive.touch(0o600)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as zipped:
            zipped.write(copy, DATABASE)
            overrides = [file for folder in OVERRIDES for file in sorted((home / folder).rglob("*")) if file.is_file()]
            for file in [home / SETTINGS, *overrides]:
                zipped.write(file, file.relative_to(home))
            zipped.comment = _manifest(zipped)
        with zipfile.ZipFile(archive) as zipped:
            if zipped.testzip():
                raise Problem("The backup did not read back as it was written. Check the disk.")
        _sync(archive)
        archive.replace(target)
        _sync(target.parent)


def restore(home: Path, backup: Path) -> Path | None:
    """Return the folder that holds what was replaced, if anything was."""
    check_owner(home)
    with ExitStack() as stack:
        if (home / IN_USE).exists():
            stack.enter_context(lock_home(home, fcntl.LOCK_EX))
        staged = Path(stack.enter_context(TemporaryDirectory(prefix=".restore-", dir=home if home.exists() else None)))
        _unpack(backup, staged)
        for folder in OVERRIDES:
            (staged / folder).mkdir(0o700, exist_ok=True)
        with closing(Database(staged / DATABASE, system_clock)) as db:
            migrations.retire_overrides(staged, migrations.migrate(db))
            _catch_up(db, home)
        home.mkdir(parents=True, exist_ok=True)
        home.chmod(0o700)
        aside = _swap_in(staged, home)
        if not (home / KEY).exists():
            write_key(home)
        _sync(home)
        return aside


def end_all_access(tx: Tx) -> None:
    """End every link, sign-in and queued mail."""
    leases.end_all(tx)
    intents.revoke_everything(tx)
    tx.run("DELETE FROM signins")
    for account_id in tx.column("SELECT id FROM accounts WHERE state = 'stranger'"):
        customers.remove(tx, account_id)


def replace_key(home: Path) -> None:
    with closing(open_database(home)) as db, lock_home(home, fcntl.LOCK_EX):
        db.check_version()
        with db.write() as tx:
            end_all_access(tx)
            audit.record(tx, audit.Event.key_replaced)
        write_key(home)


def _manifest(zipped: zipfile.ZipFile) -> bytes:
    """A zip file checks each entry, but not that all are listed."""
    return b"Shopdoor backup of %d files" % len(zipped.namelist())


def _unpack(backup: Path, staged: Path) -> None:
    with backup.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as zipped:
                if not {DATABASE, SETTINGS} <= set(zipped.namelist()) or zipped.comment not in (b"", _manifest(zipped)):
                    raise zipfile.BadZipFile
                for name in zipped.namelist():
                    Path(zipped.extract(name, staged)).chmod(0o700 if name.endswith("/") else 0o600)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise  # the disk's fault, not the file's
            raise Problem(f"{backup} is damaged, or is not a Shopdoor backup. Nothing was changed.") from None
    _check_database(staged / DATABASE)


def _check_database(path: Path) -> None:
    with closing(Database(path, system_clock)) as db:
        if not db.is_sound():
            raise Problem("The database fails its integrity check. Nothing was changed.")


def _catch_up(db: Database, home: Path) -> None:
    """The backup cannot know what was sent, used, erased or removed since it was taken."""
    erased: set[str] = set()
    removed_admins: set[int] = set()
    last_ids: list[tuple[str, int]] = []
    for older in [home / DATABASE, *home.glob(f"{SET_ASIDE}/*/{DATABASE}")]:
        # A database that is being replaced is often damaged, so take what can be read.
        with suppress(DatabaseProblem), closing(Database(older, db.clock)) as old, old.read() as tx:
            erased.update(tx.column("SELECT public_id FROM erasures"))
            removed_admins.update(tx.column("SELECT admin_id FROM audit WHERE event = 'admin_removed'"))
            last_ids += tx.tuples("SELECT name, seq FROM sqlite_sequence")
    with db.exclusive() as sqlite:
        sqlite.execute("PRAGMA journal_mode = WAL")
        migrations.keep_ids_unused(sqlite, last_ids)
    with db.write() as tx:
        end_all_access(tx)
        tx.run_many("INSERT INTO erasures VALUES (:id) ON CONFLICT DO NOTHING", [{"id": each} for each in erased])
        for account in tx.rows(Account, "SELECT * FROM accounts WHERE public_id IN erasures"):
            customers.erase(tx, account)
        for admin in tx.rows(Admin, "SELECT id, email FROM admins"):
            if admin.id in removed_admins:
                admins.remove_admin(tx, admin.email)
        audit.record(tx, audit.Event.restored)
    markers.rebuild(db)


def _swap_in(staged: Path, home: Path) -> Path | None:
    names = [f"{DATABASE}-wal", f"{DATABASE}-shm", DATABASE, SETTINGS, *OVERRIDES]
    present = [name for name in names if (home / name).exists()]
    if aside := new_folder_aside(home) if present else None:
        for name in present:
            (home / name).rename(aside / name)
    for name in [SETTINGS, *OVERRIDES, DATABASE]:  # the database last: without it nothing starts
        shutil.move(staged / name, home / name)
        _sync(home / name)
    return aside


def new_folder_aside(home: Path) -> Path:
    (home / SET_ASIDE).mkdir(0o700, exist_ok=True)
    return Path(mkdtemp(prefix=f"{local(system_clock(), UTC):%Y-%m-%d-%H%M%S}-", dir=home / SET_ASIDE))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
