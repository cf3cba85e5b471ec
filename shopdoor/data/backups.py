"""A backup is one zip file: the database, the settings, the overrides and the deploy files, and never the key."""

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
from typing import NamedTuple

from shopdoor import audit, migrations
from shopdoor.accounts import admins, customers
from shopdoor.accounts.rows import Account, Admin
from shopdoor.clock import local, system_clock
from shopdoor.database import Database, DatabaseProblem, Tx
from shopdoor.errors import Problem
from shopdoor.home import (
    DATABASE,
    DEPLOY,
    IN_USE,
    KEY,
    OVERRIDES,
    SETTINGS,
    check_owner,
    lock_home,
    note_heartbeat,
    open_database,
    write_key,
)
from shopdoor.outbox import intents, leases

SET_ASIDE = "set-aside"  # the folder for what a restore replaces, and for an upgrade's backup
_FOLDERS = (*OVERRIDES, DEPLOY)
_DATED = "shopdoor-????-??-??-??????.zip"


class Restored(NamedTuple):
    set_aside: Path | None  # holds what was replaced, if anything was
    has_admin: bool
    key_is_new: bool


def back_up(home: Path, target: Path) -> None:
    """The target appears only once it is whole and verified."""
    real_target = _real(target)
    if real_target.parent == _real(home) and target.name.startswith((SETTINGS, KEY, DATABASE, IN_USE)):
        raise Problem(f"{target} is one of the home's own files. Choose another name.")
    if any(real_target.is_relative_to(_real(home / folder)) for folder in _FOLDERS):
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
    note_heartbeat(home, "backed_up", system_clock())
    for old in sorted(set(folder.glob(_DATED)) - {target}, reverse=True)[keep - 1 :]:
        old.unlink()
    return target


def restore(home: Path, backup: Path) -> Restored:
    check_owner(home)
    with ExitStack() as stack:
        if (home / IN_USE).exists():
            stack.enter_context(lock_home(home, fcntl.LOCK_EX))
        staged = Path(stack.enter_context(TemporaryDirectory(prefix=".restore-", dir=home if home.exists() else None)))
        _unpack(backup, staged)
        for folder in OVERRIDES:
            (staged / folder).mkdir(0o700, exist_ok=True)
        with closing(Database(staged / DATABASE, system_clock)) as db:
            migrations.upgrade_home(staged, db)
            _catch_up(db, home)
            with db.read() as tx:
                has_admin = bool(tx.value("SELECT count(password_hash) FROM admins"))
        home.mkdir(parents=True, exist_ok=True)
        home.chmod(0o700)
        aside = _swap_in(staged, home)
        if key_is_new := not (home / KEY).exists():
            write_key(home)
        _sync(home)
        return Restored(aside, has_admin, key_is_new)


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


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises RuntimeError on a loop of links


def _files_in(folder: Path) -> list[Path]:
    """Links are followed, as they are when pages are served."""
    found = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return sorted(filter(Path.is_file, found))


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
    admin_events: list[tuple[int, int, str]] = []
    former: list[bytes] = []
    last_ids: list[tuple[str, int]] = []
    for older in [home / DATABASE, *home.glob(f"{SET_ASIDE}/*/{DATABASE}")]:
        # A database that is being replaced is often damaged, so take what can be read.
        with suppress(DatabaseProblem), closing(Database(older, db.clock)) as old, old.read() as tx:
            erased.update(tx.column("SELECT public_id FROM erasures"))
            admin_events += tx.tuples(
                "SELECT id, admin_id, event FROM audit WHERE event IN ('admin_saved', 'admin_removed')"
            )
            last_ids += tx.tuples("SELECT name, seq FROM sqlite_sequence")
            former += customers.former_addresses(tx)
    with db.exclusive() as sqlite:
        sqlite.execute("PRAGMA journal_mode = WAL")
        migrations.keep_ids_unused(sqlite, last_ids)
    with db.write() as tx:
        end_all_access(tx)
        customers.add_former_addresses(tx, former)
        tx.run_many("INSERT INTO erasures VALUES (:id) ON CONFLICT DO NOTHING", [{"id": each} for each in erased])
        for account in tx.rows(Account, "SELECT * FROM accounts WHERE public_id IN erasures"):
            customers.erase(tx, account)
        last_event = {admin_id: event for _, admin_id, event in sorted(admin_events)}
        for admin in tx.rows(Admin, "SELECT id, email FROM admins WHERE password_hash NOT NULL"):
            if last_event.get(admin.id) == "admin_removed":
                admins.remove_admin(tx, admin.email)
        audit.record(tx, audit.Event.restored)
    db.rebuild()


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
