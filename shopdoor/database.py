"""SQLite: connections, transactions and the schema's version."""

import fcntl
import os
import sqlite3
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import sqlalchemy
from sqlalchemy.exc import DBAPIError

from shopdoor.assets import ASSETS
from shopdoor.clock import Clock
from shopdoor.errors import Problem
from shopdoor.logs import log

SCHEMA_VERSION = 1
LOCK_TIMEOUT = 5.0

Row: TypeAlias = "sqlalchemy.Row[*tuple[Any, ...]]"


class DatabaseProblem(Problem):
    """The database is locked, full or damaged, or it refused a change."""


class Tx:
    """One transaction. Every statement may use `:now`, the time at which it began."""

    def __init__(self, connection: sqlalchemy.Connection, now: int) -> None:
        self._execute = connection.exec_driver_sql
        self.now = now
        self.log_lines: list[str] = []  # logged only if the transaction commits

    def run(self, sql: str, /, **values: object) -> int:
        """Return the number of rows changed."""
        return self._execute(sql, {"now": self.now, **values}).rowcount

    def insert(self, sql: str, /, **values: object) -> int:
        return self._execute(sql, {"now": self.now, **values}).lastrowid

    def run_many(self, sql: str, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self._execute(sql, [{"now": self.now, **row} for row in rows])

    def stream(self, sql: str, /, **values: object) -> Iterable[Row]:
        return self._execute(sql, {"now": self.now, **values})

    def all(self, sql: str, /, **values: object) -> Sequence[Row]:
        return self._execute(sql, {"now": self.now, **values}).all()

    def one(self, sql: str, /, **values: object) -> "Row | None":
        return self._execute(sql, {"now": self.now, **values}).first()

    def value(self, sql: str, /, **values: object) -> Any:
        return self._execute(sql, {"now": self.now, **values}).scalar()

    def column(self, sql: str, /, **values: object) -> list[Any]:
        return [row[0] for row in self.all(sql, **values)]


def connect(path: Path | str) -> sqlite3.Connection:
    """Open an existing database. A missing one is an error, never a fresh file."""
    connection = sqlite3.connect(
        f"{Path(path).absolute().as_uri()}?mode=rw",
        uri=True,
        timeout=LOCK_TIMEOUT,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.executescript(
        "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
        "PRAGMA journal_size_limit = 8388608; PRAGMA wal_autocheckpoint = 3000"
    )
    return connection


def create_database(path: Path) -> None:
    path.touch(0o600, exist_ok=False)
    with closing(connect(path)) as connection:
        connection.execute("PRAGMA page_size = 2048")  # a request changes one short row in each of a dozen pages
        connection.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {(ASSETS / 'schema.sql').read_text()} COMMIT;")


class Database:
    def __init__(self, path: Path, clock: Clock) -> None:
        self.path, self.clock = path, clock
        self._folder = str(path.parent)
        self._engine = sqlalchemy.create_engine(
            "sqlite://", creator=lambda: connect(path), poolclass=sqlalchemy.QueuePool, hide_parameters=True
        )

    @contextmanager
    def read(self) -> Iterator[Tx]:
        with self._connection() as (connection, driver):
            driver.execute("BEGIN")  # one snapshot; returning the connection ends it
            yield Tx(connection, self.clock())

    @contextmanager
    def write(self) -> Iterator[Tx]:
        """Commit on leaving, or roll back on an exception. Do nothing slow inside."""
        with self._connection() as (connection, driver):
            with self._turn():
                driver.execute("BEGIN IMMEDIATE")
                try:
                    tx = Tx(connection, self.clock())
                    yield tx
                    driver.commit()
                finally:
                    if not connection.invalidated:  # as after Ctrl-C
                        driver.rollback()
            for line in tx.log_lines:
                log.info(line)

    @contextmanager
    def _connection(self) -> Iterator[tuple[sqlalchemy.Connection, sqlite3.Connection]]:
        try:
            with self._engine.connect() as connection:
                driver: Any = connection.connection.driver_connection
                yield connection, driver
        except (DBAPIError, sqlite3.Error) as error:
            raise DatabaseProblem(f"The database cannot be used: {getattr(error, 'orig', error)}.") from error

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Writers queue here, since SQLite's own busy handler sleeps for up to 100 ms at a time."""
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            began = time.monotonic()
            while not try_lock(folder, fcntl.LOCK_EX):
                waited = time.monotonic() - began
                if waited > LOCK_TIMEOUT:
                    raise DatabaseProblem("The database cannot be used: database is locked.")
                if waited < 0.0005:  # most turns end sooner than a sleep would
                    os.sched_yield()
                else:
                    time.sleep(waited / 100)
            yield
        finally:
            os.close(folder)

    def version(self) -> int:
        with self.read() as tx:
            return int(tx.value("PRAGMA user_version"))

    def check_version(self) -> None:
        version = self.version()
        if 0 < version < SCHEMA_VERSION:
            raise Problem(f"{self.path} has schema version {version}. Run `shopdoor upgrade`.")
        if version != SCHEMA_VERSION:
            raise Problem(f"{self.path} has schema version {version}; this Shopdoor knows only {SCHEMA_VERSION}.")

    def script(self, sql: str) -> None:
        """Run statements that manage their own transaction, if any."""
        with self._connection() as (_, driver):
            driver.executescript(sql)

    def copy_to(self, target: Path) -> None:
        """A consistent, compacted copy, taken without blocking writers."""
        with self._connection() as (_, driver):
            driver.execute("VACUUM INTO ?", [str(target)])

    def checkpoint(self) -> None:
        """Copy the WAL into the file now, so that no writer has to during its turn."""
        self.script("PRAGMA wal_checkpoint(PASSIVE)")

    def empty_wal(self, patience: float = 0) -> bool:
        """Truncate the WAL, which keeps old versions of pages. Never waits on a reader while blocking writers."""
        give_up = time.monotonic() + patience
        while True:
            self.checkpoint()
            with self._connection() as (_, driver), self._turn():
                driver.execute("PRAGMA busy_timeout = 0")
                try:
                    [(busy, _, _)] = driver.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    driver.execute(f"PRAGMA busy_timeout = {LOCK_TIMEOUT * 1000:.0f}")
            if not busy or time.monotonic() >= give_up:
                return not busy
            time.sleep(0.02)

    def occurrences(self, texts: Sequence[str]) -> int:
        """Count them in the file. grep does that, because closing the file here would drop SQLite's locks on it."""
        wanted = "\n".join(texts).encode()
        search = subprocess.run(["grep", "-oaFzf-", self.path], input=wanted, capture_output=True, check=False)
        return search.stdout.count(b"\0")

    def rebuild(self, patience: float) -> bool:
        """Only this removes the stale copy of a row that a page split now and then hides from secure_delete."""
        with self._turn():
            self.script("VACUUM")
        return self.empty_wal(patience)

    def close(self) -> None:
        """Drop the open connections. The next transaction opens another."""
        self._engine.dispose()


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
