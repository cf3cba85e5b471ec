"""Creating a home, and bringing one up to this release."""

import fcntl
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from shopdoor import migrations
from shopdoor.data import backups
from shopdoor.database import SCHEMA_VERSION, create_database
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, OVERRIDES, SETTINGS, check_owner, lock_home, open_database, write_file, write_key
from shopdoor.install import deploy
from shopdoor.languages import Languages
from shopdoor.settings import FIELDS, PREFIX, build_settings, quote


def check_empty(home: Path) -> None:
    check_owner(home)
    if home.exists() and (not home.is_dir() or any(home.iterdir())):
        raise Problem(f"{home} is not empty, and Shopdoor never overwrites a home.")


def create_home(home: Path, texts: Mapping[str, str]) -> None:
    check_empty(home)
    settings = build_settings(texts)
    Languages(settings.languages, home).check()

    def line(name: str, example: str = "") -> str:
        if texts.get(name):
            return f"{PREFIX}{name.upper()}={quote(texts[name])}"
        return f"#{PREFIX}{name.upper()}={quote(example or str(FIELDS[name].default))}"

    home.mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    for folder in OVERRIDES:
        (home / folder).mkdir(0o700)
    write_key(home)
    create_database(home / DATABASE)
    write_file(home / SETTINGS, deploy.render("settings.env.txt", line=line))
    deploy.renew(home, settings)


def upgrade(home: Path, folder: Path = migrations.MIGRATIONS, target: int = SCHEMA_VERSION) -> Path | None:
    """Return the backup taken first, or None if there was nothing to do."""
    with closing(open_database(home)) as db:
        if not migrations.pending(db, target):
            return None
        with lock_home(home, fcntl.LOCK_EX):
            backup = backups.new_folder_aside(home) / "before-upgrade.zip"
            backups.back_up(home, backup)
            migrations.upgrade_home(home, db, folder, target)
        return backup
