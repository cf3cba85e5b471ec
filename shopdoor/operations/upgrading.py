"""Bringing a database up to this release's schema. `migrations/N.sql` takes version N - 1 to N."""

from pathlib import Path

from shopdoor.assets import PACKAGE
from shopdoor.database import SCHEMA_VERSION, Database

MIGRATIONS = PACKAGE / "migrations"


def pending(db: Database, target: int = SCHEMA_VERSION) -> range:
    version = db.version()
    if not 0 < version <= target:
        db.check_version()
    return range(version + 1, target + 1)


def migrate(db: Database, folder: Path = MIGRATIONS, target: int = SCHEMA_VERSION) -> None:
    """Each migration and its version number commit together, so an interrupted one leaves no trace."""
    for version in pending(db, target):
        statements = (folder / f"{version}.sql").read_text()
        db.script(f"BEGIN IMMEDIATE; {statements}; PRAGMA user_version = {version}; COMMIT;")
