"""SQLite: connections, transactions and the schema's version."""

import fcntl
import os
import sqlite3
import struct
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import msgspec
from sqlalchemy import QueuePool

from shopdoor import SCHEMA
from shopdoor.clock import Clock
from shopdoor.errors import Problem, log

SCHEMA_VERSION = 3
LOCK_TIMEOUT = 5.0

Marker = Literal[
    "rebuild_owed", "rebuilt", "clock_seen", "clock_trusted", "server_checked", "server_failed", "handed_back"
]
Row = TypeVar("Row", bound=msgspec.Struct)


class DatabaseProblem(Problem):
    """The database is locked, full or damaged, or it refused a change."""


class Tx:
    """One transaction. Every statement may use `:now`, the time at which it began."""

    def __init__(self, connection: sqlite3.Connection, now: int) -> None:
        self._driver, self.now = connection, now
        self.log_lines: list[str] = []  # logged only if the transaction commits

    def execute(self, sql: str, /, **values: object) -> sqlite3.Cursor:
        return self._driver.execute(sql, {"now": self.now, **values})

    def run(self, sql: str, /, **values: object) -> int:
        """Return the number of rows changed."""
        return self.execute(sql, **values).rowcount

    def insert(self, sql: str, /, **values: object) -> int:
        """Return the new row's id."""
        return cast(int, self.execute(sql, **values).lastrowid)

    def run_many(self, sql: str, rows: Sequence[Mapping[str, object]]) -> None:
        self._driver.executemany(sql, ({"now": self.now, **row} for row in rows))

    def rows(self, row_type: type[Row], sql: str, /, **values: object) -> list[Row]:
        """Columns fill the fields of the same names."""
        cursor = self.execute(sql, **values)
        names = [column[0] for column in cursor.description]
        return [msgspec.convert(dict(zip(names, row, strict=True)), row_type, strict=False) for row in cursor]

    def row(self, row_type: type[Row], sql: str, /, **values: object) -> Row | None:
        return next(iter(self.rows(row_type, sql, **values)), None)

    def tuples(self, sql: str, /, **values: object) -> Iterable[tuple[Any, ...]]:
        return self.execute(sql, **values)

    def column(self, sql: str, /, **values: object) -> list[Any]:
        return [row[0] for row in self.execute(sql, **values)]

    def value(self, sql: str, /, **values: object) -> Any:
        with closing(self.execute(sql, **values)) as cursor:
            return next(cursor, [None])[0]

    def delete_some(self, table: str, where: str, limit: int, key: str = "rowid", **values: object) -> int:
        chosen = f"SELECT {key} FROM {table} WHERE {where} LIMIT {limit}"
        return self.run(f"DELETE FROM {table} WHERE {key} IN ({chosen})", **values)

    def marker(self, name: Marker) -> int | None:
        return cast(int | None, self.value("SELECT at FROM markers WHERE name = :name", name=name))

    def set_marker(self, name: Marker, at: int) -> None:
        self.run("REPLACE INTO markers VALUES (:name, :at)", name=name, at=at)

    def request_rebuild(self) -> None:
        """Call this when an address leaves the database."""
        self.run("INSERT INTO markers VALUES ('rebuild_owed', :now) ON CONFLICT DO NOTHING")


def connect(path: Path) -> sqlite3.Connection:
    """Open an existing database. A missing one is an error, never a fresh file."""
    uri = f"{path.absolute().as_uri()}?mode=rw"
    connection = sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False)
    connection.executescript(
        "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
        "PRAGMA journal_size_limit = 8388608; PRAGMA wal_autocheckpoint = 3000"
    )
    return connection


def create_database(path: Path) -> None:
    path.touch(0o600, exist_ok=False)
    with closing(connect(path)) as connection:
        connection.execute("PRAGMA page_size = 2048")  # a request changes one short row in each of a dozen pages
        connection.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {SCHEMA.read_text()} COMMIT;")


def _inode(path: Path | str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


@contextmanager
def _errors_as_problems() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise DatabaseProblem(f"The database cannot be used: {error}.") from error
    except TimeoutError:
        raise DatabaseProblem("The database cannot be used: database is locked.") from None
    except FileNotFoundError as error:
        raise DatabaseProblem(f"The database cannot be used: {error.filename} is gone.") from None


class Database:
    def __init__(self, path: Path, clock: Clock) -> None:
        self.path, self.clock, self._inode = path, clock, _inode(path)
        self._pool = QueuePool(lambda: cast(Any, connect(path)))

    @contextmanager
    def read(self, begin: str = "BEGIN") -> Iterator[Tx]:
        """It is rolled back when its connection returns to the pool."""
        with _errors_as_problems(), closing(self._pool.connect()) as pooled:
            # An open connection goes on working with files that have been deleted, and all that it writes is lost.
            file, wal = _inode(self.path), _inode(f"{self.path}-wal")
            pooled.info["wal"] = pooled.info.get("wal") or wal
            if (file, wal) != (self._inode, pooled.info["wal"]):
                raise DatabaseProblem(f"{self.path} was deleted or replaced while in use. Restart Shopdoor.")
            connection = cast(sqlite3.Connection, pooled.driver_connection)
            connection.execute(begin)
            yield Tx(connection, self.clock())

    @contextmanager
    def write(self, *, commit: bool = True) -> Iterator[Tx]:
        """Commit on leaving, or roll back on an exception. Do nothing slow inside."""
        with _errors_as_problems(), self._write_lock(), self.read("BEGIN IMMEDIATE") as tx:
            yield tx
            tx.execute("COMMIT" if commit else "ROLLBACK")
        for line in tx.log_lines if commit else ():
            log.info(line)

    @contextmanager
    def exclusive(self) -> Iterator[sqlite3.Connection]:
        """The write lock and a connection of its own, for what cannot run inside an ordinary transaction."""
        with _errors_as_problems(), self._write_lock(), closing(connect(self.path)) as connection:
            yield connection

    def _write_lock(self) -> AbstractContextManager[None]:
        """Writers queue here, since SQLite's own busy handler is unfair and sleeps for up to 100 ms at a time."""
        return lock_in_turn(self.path.parent, LOCK_TIMEOUT)

    def version(self) -> int:
        with self.read() as tx:
            return int(tx.value("PRAGMA user_version"))

    def check_version(self) -> None:
        version = self.version()
        if 0 < version < SCHEMA_VERSION:
            raise Problem(f"{self.path} has schema version {version}. Run `shopdoor upgrade`.")
        if version != SCHEMA_VERSION:
            raise Problem(f"{self.path} has schema version {version}; this Shopdoor knows only {SCHEMA_VERSION}.")

    def is_sound(self) -> bool:
        with self.read() as tx:
            return bool(tx.value("PRAGMA integrity_check(1)") == "ok")

    def copy_to(self, target: Path) -> None:
        """A consistent, compacted copy, taken without blocking writers."""
        with _errors_as_problems(), closing(connect(self.path)) as connection:
            connection.execute("VACUUM INTO ?", [str(target)])

    def rebuild(self) -> None:
        """Write the file afresh: SQLite may keep a copy of a deleted address in the unused part of a page."""
        with self.exclusive() as sqlite:  # no other writer gets in, so no later erasure is forgotten
            sqlite.execute("VACUUM")
            sqlite.execute("DELETE FROM markers WHERE name = 'rebuild_owed'")
            sqlite.execute("REPLACE INTO markers VALUES ('rebuilt', ?)", [self.clock()])

    def empty_wal(self, timeout: float = 0) -> bool:
        """Truncate the WAL, which keeps old versions of pages. False if a reader was in the way until the timeout.

        A checkpoint that races a write can corrupt the file (SQLite's "WAL-reset bug"), so this holds the write lock.
        It never waits for a reader while it does.
        """
        give_up = time.monotonic() + timeout
        while True:
            with self.exclusive() as connection:
                connection.execute("PRAGMA busy_timeout = 0")
                [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if not busy or time.monotonic() >= give_up:
                return not busy
            time.sleep(0.02)

    def close(self) -> None:
        """Drop the open connections. The next transaction opens another."""
        self._pool.dispose()


_FLOCK = struct.Struct("hhqqi")  # C's struct flock: type, whence, start, length, pid
_LONGEST_CLAIM = 10**9  # nanoseconds for which a waiter keeps its place, so that a frozen one holds nobody up for long


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def lock_in_turn(folder: Path, timeout: float) -> Iterator[None]:
    """An exclusive lock that goes to waiters in the order of their arrival. Raises TimeoutError.

    With flock alone, a busy process takes the lock again before anyone else has woken. So each waiter marks its
    place, by locking the byte whose offset is its time of arrival, and tries flock only when no earlier byte is marked.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        arrived = time.monotonic_ns()
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, arrived, 1, 0))
        while _has_earlier_waiter(descriptor, arrived) or not try_lock(descriptor, fcntl.LOCK_EX):
            waited = (time.monotonic_ns() - arrived) / 10**9
            if waited > timeout:
                raise TimeoutError
            if waited < 0.001:  # most writes are over sooner than the shortest sleep
                os.sched_yield()
            else:
                time.sleep(min(waited / 20, 0.002))
        yield
    finally:
        os.close(descriptor)


def _has_earlier_waiter(descriptor: int, arrived: int) -> bool:
    since = max(time.monotonic_ns() - _LONGEST_CLAIM, 0)
    if since >= arrived:
        return False
    found = fcntl.fcntl(
        descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, since, arrived - since, 0)
    )
    return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)
