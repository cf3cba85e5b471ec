"""The home: one folder with a shop's settings, key, database and overrides."""

import fcntl
import os
import pwd
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO, Literal

from shopdoor import ASSETS
from shopdoor.clock import Clock, system_clock
from shopdoor.database import Database, try_lock
from shopdoor.errors import Problem
from shopdoor.keys import Keys
from shopdoor.settings import Settings, load_settings

DEPLOY = "deploy"
SETTINGS, KEY, DATABASE = "settings.env", "secret.key", "shopdoor.sqlite3"
IN_USE = "in-use"  # empty; only the locks on it mean anything, and they end with their processes
INSTALLED = Path("/var/lib/shopdoor/.shopdoor")  # the home that `shopdoor install` makes
OVERRIDES = ("templates", "static", "translations")


@dataclass
class Home:
    path: Path
    settings: Settings
    keys: Keys
    db: Database
    in_use: BinaryIO  # a shared lock, so that a restore can tell

    def search_path(self, folder: str) -> list[Path]:
        """The owner's overrides, then Shopdoor's own files."""
        return [self.path / folder, ASSETS / folder]

    def close(self) -> None:
        self.db.close()
        self.in_use.close()


def find_home(given: Path | str | None = None) -> Path:
    own = Path("~/.shopdoor").expanduser()
    default = INSTALLED if INSTALLED.parent.exists() and not os.path.exists(own) else own
    return Path(given or os.environ.get("SHOPDOOR_HOME") or default).expanduser().absolute()


def open_home(
    given: Path | str | None = None, *, clock: Clock = system_clock, environ: Mapping[str, str] = os.environ
) -> Home:
    path = find_home(given)
    db = open_database(path, clock)
    db.check_version()
    db.close()  # a connection must not cross gunicorn's fork
    settings = load_settings(path / SETTINGS, environ)
    if settings.logo and not (path / "static" / settings.logo).is_file():
        raise Problem(f"SHOPDOOR_LOGO names {path / 'static' / settings.logo}, which is missing.")
    if not (path / KEY).is_file() or len(secret := (path / KEY).read_bytes().strip()) < 32:
        raise Problem(f"{path / KEY} is missing or damaged. Put it back, or run `shopdoor new-key`.")
    return Home(path, settings, Keys(secret), db, lock_home(path, fcntl.LOCK_SH))


def open_database(path: Path, clock: Clock = system_clock) -> Database:
    """For the commands that must work without the key, or on an older schema."""
    check_owner(path)
    if not (path / SETTINGS).is_file():
        raise Problem(
            f"{path} is not a Shopdoor home: it has no {SETTINGS}. "
            "Pass --home, or make one with `sudo shopdoor install` or `shopdoor init`."
        )
    if not (path / DATABASE).is_file():
        raise Problem(f"{path / DATABASE} is missing. Bring it back with `shopdoor restore FILE`.")
    return Database(path / DATABASE, clock)


def check_owner(path: Path) -> None:
    """Another user would leave WAL files that the service cannot write."""
    if path.exists() and (owner := path.stat().st_uid) != os.geteuid():
        raise Problem(f"{path} belongs to {user_name(owner)}. Run this with sudo, or as that user.")


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"#{uid}"


def lock_home(path: Path, kind: int, make_way: Callable[[], object] | None = None) -> BinaryIO:
    """Shared while a process uses the home, exclusive to replace its contents. `make_way` is tried for a minute."""
    file = os.fdopen(os.open(path / IN_USE, os.O_RDONLY | os.O_CREAT, 0o600), "rb")
    give_up = time.monotonic() + 60
    while not try_lock(file.fileno(), kind):
        if not make_way or time.monotonic() > give_up:
            file.close()
            if kind == fcntl.LOCK_SH:
                raise Problem(f"{path} is being restored or upgraded. Try again in a moment.")
            raise Problem(f"{path} is in use. Stop the web service and the cron line, wait a minute, and try again.")
        make_way()
        time.sleep(0.2)
    return file


def write_file(path: Path, text: str, mode: int = 0o600, group: int = -1) -> None:
    """Whole or not at all, and never through a link."""
    with NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(text.encode(errors="surrogateescape"))
        file.flush()
        os.fchown(file.fileno(), -1, group)
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    os.replace(file.name, path)


def write_key(path: Path) -> None:
    write_file(path / KEY, secrets.token_hex(32) + "\n")


HEARTBEATS = "heartbeats"
Heartbeat = Literal["form_failed", "page_broken", "page_failed", "overloaded", "shop_asked", "backed_up"]


def note_heartbeat(home: Path, name: Heartbeat, now: int) -> None:
    with suppress(OSError):  # the caller's own work matters more
        (home / HEARTBEATS).mkdir(0o700, exist_ok=True)
        (home / HEARTBEATS / name).touch(0o600)
        os.utime(home / HEARTBEATS / name, ns=(now * 10**6,) * 2)


def clear_heartbeat(home: Path, name: Heartbeat) -> None:
    with suppress(OSError):
        (home / HEARTBEATS / name).unlink()


def last_heartbeat(home: Path, name: Heartbeat) -> int | None:
    with suppress(OSError):
        return (home / HEARTBEATS / name).stat().st_mtime_ns // 10**6
    return None
