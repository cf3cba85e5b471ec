"""Bringing a database up to this release's schema.

`N.sql` takes the tables of version N - 1 to N. Indexes and triggers are then made to match schema.sql.
"""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from shopdoor import SCHEMA
from shopdoor.database import SCHEMA_VERSION, Database
from shopdoor.errors import Problem
from shopdoor.home import DEPLOY, SETTINGS
from shopdoor.settings import save_settings

MIGRATIONS = Path(__file__).parent
# For each version, the templates that are given other values than before, so that an owner's copy would fail.
_REPLACED_TEMPLATES = {
    2: [f"admin/{page}.html" for page in ("audit", "customer", "layout", "login", "overview", "search", "unknown")],
    3: [
        f"admin/{page}.html" for page in ("audit", "card", "customer", "overview", "search", "second-factor", "unknown")
    ],
}
SCHEMA_OBJECTS = "SELECT type, name, sql FROM sqlite_schema WHERE name NOT LIKE 'sqlite%'"


def pending(db: Database, target: int = SCHEMA_VERSION) -> range:
    version = db.version()
    if not 0 < version <= target:
        db.check_version()
    return range(version + 1, target + 1)


def wanted_objects() -> list[tuple[str, str, str]]:
    """The type, name and definition of each table, index and trigger in schema.sql."""
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(SCHEMA.read_text())
        return model.execute(SCHEMA_OBJECTS).fetchall()


def upgrade_home(home: Path, db: Database, folder: Path = MIGRATIONS, target: int = SCHEMA_VERSION) -> None:
    """The files come first: once the database has the new version, a second run does nothing."""
    versions = pending(db, target)
    for name in (name for version in versions for name in _REPLACED_TEMPLATES.get(version, [])):
        if (file := home / "templates" / name).exists():
            file.rename(f"{file}.old")
    if 3 in versions and (unit := home / DEPLOY / "shopdoor.service").is_file():  # BIND was not a setting before
        bind = re.search(r'^ExecStart=.*--bind[ =]"?([\w.:\[\]-]+:\d+)', unit.read_text(errors="replace"), re.M)
        save_settings(home / SETTINGS, bind=bind[1] if bind else None)
    if versions:
        _migrate(db, [folder / f"{version}.sql" for version in versions], target)


def _migrate(db: Database, steps: list[Path], target: int) -> None:
    """SQLite's documented procedure for changing a table, in one transaction, so an interrupted one leaves no trace."""
    with db.exclusive() as sqlite:
        # With foreign keys on, dropping a table deletes every row that refers to it. The switch is ignored after BEGIN.
        script = ["PRAGMA foreign_keys = OFF", "BEGIN IMMEDIATE"]
        script += [f"DROP {kind} {name}" for kind, name, _ in sqlite.execute(SCHEMA_OBJECTS) if kind == "trigger"]
        script += [step.read_text() for step in steps]
        last_ids = sqlite.execute("SELECT name, seq FROM sqlite_sequence").fetchall()
        sqlite.executescript(";\n".join(script))
        _match_indexes_and_triggers(sqlite)
        keep_ids_unused(sqlite, last_ids)
        if broken := sqlite.execute("PRAGMA foreign_key_check").fetchone():
            raise Problem(f"A row of {broken[0]} refers to a missing row of {broken[2]}. Nothing was changed.")
        sqlite.execute(f"PRAGMA user_version = {target}")
        sqlite.commit()


def _match_indexes_and_triggers(sqlite: sqlite3.Connection) -> None:
    wanted, present = wanted_objects(), sqlite.execute(SCHEMA_OBJECTS).fetchall()
    for kind, name, sql in wanted:
        if kind != "table" and (kind, name, sql) not in present:
            sqlite.execute(f"DROP {kind} IF EXISTS {name}")
            sqlite.execute(sql)


def keep_ids_unused(sqlite: sqlite3.Connection, last_ids: list[tuple[str, int]]) -> None:
    """A table that is rebuilt or restored forgets the ids of its deleted rows, and would hand them out again."""
    for table, last_id in last_ids:
        if not sqlite.execute("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = ?", (last_id, table)).rowcount:
            sqlite.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last_id))
