"""What needs root: the user, the files in /etc, and stopping and starting. All else runs as the home's owner."""

import fcntl
import os
import pwd
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

import msgspec

from shopdoor.errors import Problem
from shopdoor.home import IN_USE, INSTALLED, SETTINGS, lock_home, write_file
from shopdoor.install import deploy
from shopdoor.settings import Settings

ETC, UNIT = Path("/etc/shopdoor"), Path("/etc/systemd/system/shopdoor.service")
CRON, DJANGO_CRON = Path("/etc/cron.d/shopdoor"), Path("/etc/cron.d/shopdoor-django")
SHOP = ETC / "shop.json"  # root's, since it says what runs as whom


def become_owner(path: Path, keep_root: bool) -> None:
    """Root would leave files that the service cannot write. With `keep_root`, as_root() can still go back."""
    path = path.parent if path == INSTALLED and not path.exists() else path
    if os.geteuid() == 0 and path.exists() and path.stat().st_uid != 0:
        with suppress(KeyError):  # opening the home then says whose it is
            user = pwd.getpwuid(path.stat().st_uid)
            os.initgroups(user.pw_name, user.pw_gid)
            os.setgid(user.pw_gid)
            os.setresuid(user.pw_uid, user.pw_uid, 0 if keep_root else user.pw_uid)


def has_root() -> bool:
    return 0 in os.getresuid()


def manages(home: Path) -> bool:
    return has_root() and home == INSTALLED and UNIT.exists()


@contextmanager
def as_root() -> Iterator[None]:
    """Without root, the system refuses what is not allowed. What root makes is for all to read."""
    before, umask = os.getresuid(), os.umask(0o022)
    os.setresuid(*[min(before)] * 3)
    try:
        yield
    finally:
        os.setresuid(*before)
        os.umask(umask)


def run(script: str, values: dict[str, object], **options: Any) -> str:
    """One of templates/setup, with no terminal into which another user's code could type."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "cwd": "/", **options}
    with as_root():
        done = subprocess.run(["sh", "-c", deploy.render(script, **values)], start_new_session=True, **options)
    if done.returncode:
        raise Problem("The cause is above.")
    return os.fsdecode(done.stdout or b"").strip()


def do(step: str, **values: object) -> str:
    return run("machine.sh", {"step": step, "program": deploy.program(), "home": INSTALLED, **values})


def place(settings: Settings, shop: Any) -> list[Path]:
    """Rendered here, since the service could change a copy in the home. Return the owner's, which were left alone."""
    names = {ETC / name: name for name in deploy.proxy_files(settings)} | {UNIT: UNIT.name}
    names |= {} if do("list-crontab") else {CRON: "crontab"}
    names |= {DJANGO_CRON: "crontab-django"} if shop and shop.kind == "django" else {}
    texts = {file: deploy.generate(name, INSTALLED, settings, system=True, shop=shop) for file, name in names.items()}
    with as_root():
        ETC.mkdir(exist_ok=True)
        if shop:
            write_file(SHOP, msgspec.json.encode(shop).decode(), 0o644)
        return deploy.write_own(texts, 0o644)


def remove() -> None:
    """A forward auth file stays: it is the whole site, and keeps its paths closed."""
    do("disable")
    with as_root():
        for file in filterfalse(deploy.is_owners, [UNIT, CRON, *(ETC / name for name in deploy.SNIPPETS)]):
            file.unlink(missing_ok=True)
    do("clear")


@contextmanager
def stopped(home: Path) -> Iterator[None]:
    """Hold the home alone. An installed one is stopped first, and started again whatever happens."""
    with ExitStack() as stack:
        if manages(home):
            stack.callback(do, "start")
            do("stop")
        if (home / IN_USE).exists() or (home / SETTINGS).exists():
            stack.enter_context(lock_home(home, fcntl.LOCK_EX, (lambda: do("end-senders")) if manages(home) else None))
        yield
