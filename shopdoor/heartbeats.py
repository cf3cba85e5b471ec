"""When something last happened, kept as a file's time so that it needs neither the database nor its write lock."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from shopdoor.clock import is_future

FOLDER = "heartbeats"
Name = Literal["form_failed", "overloaded", "shop_asked", "backed_up"]


def note(home: Path, name: Name, now: int) -> None:
    with suppress(OSError):  # the caller's own work matters more
        (home / FOLDER).mkdir(0o700, exist_ok=True)
        (home / FOLDER / name).touch(0o600)
        os.utime(home / FOLDER / name, ns=(now * 10**6,) * 2)


def last(home: Path, name: Name, now: int) -> int | None:
    with suppress(OSError):
        at = (home / FOLDER / name).stat().st_mtime_ns // 10**6
        return None if is_future(at, now) else at
    return None
