"""Bringing a home up to this release."""

import fcntl
from contextlib import closing
from pathlib import Path

from shopdoor import migrations
from shopdoor.data import backups
from shopdoor.database import SCHEMA_VERSION
from shopdoor.home import lock_home, open_database


def upgrade(home: Path, folder: Path = migrations.MIGRATIONS, target: int = SCHEMA_VERSION) -> Path | None:
    """Return the backup taken first, or None if there was nothing to do."""
    with closing(open_database(home)) as db:
        if not migrations.pending(db, target):
            return None
        with lock_home(home, fcntl.LOCK_EX):
            backup = backups.new_folder_aside(home) / "before-upgrade.zip"
            backups.back_up(home, backup)
            migrations.retire_overrides(home, migrations.migrate(db, folder, target))
        return backup
