"""The one file that connects a WordPress or Django shop: making it, placing it, and running it as the shop's user."""

import json
import os
import pwd
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import msgspec

from shopdoor import PACKAGE
from shopdoor.data.exporting import export_customers
from shopdoor.data.importing import Import
from shopdoor.errors import Problem
from shopdoor.home import DEPLOY, Home, write_file
from shopdoor.install import machine
from shopdoor.settings import Settings, origin_of

BRIDGES = {"wordpress": "shopdoor.php", "django": "shopdoor_django.py"}
_MARKS = {"wordpress": "wp-load.php", "django": "manage.py"}


class Shop(msgspec.Struct):
    kind: str
    folder: str
    user: str
    python: str

    def connect(self, home: Home) -> int:
        """Return the number of customers moved in. They are in Shopdoor before the shop starts asking it."""
        job, bridge = Import(home, update=True, from_shop=True), self.bridge(home)
        written = write_bridge(home.path, home.settings, self.kind)
        with home.db.write() as tx:  # after a disconnect, the shop alone knows whose an address is
            tx.run("UPDATE accounts SET external_id = NULL WHERE 'handed_back' IN (SELECT name FROM markers)")
        if self.kind == "wordpress":  # its bridge is active once it is placed; the second pass takes the latest
            self._move_in(job, written)
        self._place(bridge, written.read_text("utf-8"), 0o640)
        self._move_in(job, written)
        with home.db.write() as tx:
            if tx.run("DELETE FROM markers WHERE name = 'handed_back'"):  # the shop may have changed any password
                tx.run("DELETE FROM signins WHERE account_id NOT NULL")
        self._pass_customers(home, "adopt")
        return job.totals["imported"]

    def disconnect(self, home: Home) -> None:
        """Django's settings import its bridge, which must therefore stay until the owner has changed them."""
        bridge = self.bridge(home)
        self._place(bridge, write_bridge(home.path, home.settings, self.kind).read_text("utf-8"), 0o640)
        if self.kind == "wordpress" and not os.path.lexists(checker := bridge.with_name("shopdoor-passwords.php")):
            self._place(checker, "", 0o660)  # for hand_back to fill, in a folder that may be root's
        self._pass_customers(home, "hand_back")
        with home.db.write() as tx:
            tx.set_marker("handed_back", tx.now)
        if self.kind == "wordpress":
            with machine.as_root():
                bridge.unlink()

    def _move_in(self, job: Import, bridge: Path) -> None:
        with TemporaryFile(dir=job.home.path) as customers, bridge.open("rb") as source:  # nameless: it holds hashes
            self._run("export", job.home, stdin=source, stdout=customers)
            job.run(customers, {}, "utf-8")

    def _pass_customers(self, home: Home, operation: str) -> None:
        with TemporaryFile("w+", encoding="utf-8", newline="", dir=home.path) as customers:
            export_customers(home, customers)
            customers.seek(0)
            self._run(operation, home, stdin=customers, stdout=None)

    def _run(self, operation: str, home: Home, **options: Any) -> str:
        user = pwd.getpwnam(self.user)
        if machine.has_root():
            options.update(user=self.user, group=user.pw_gid, extra_groups=os.getgrouplist(self.user, user.pw_gid))
        env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": user.pw_dir, "LANG": "C.UTF-8"}
        return machine.run("shop.sh", {"shop": self, "step": operation, "home": home}, env=env, **options)

    def bridge(self, home: Home) -> Path:
        """WordPress says where its plugins are. Root writes there, so it may name no other kind of folder."""
        if self.kind == "django":
            return Path(self.folder, BRIDGES[self.kind])
        if (folder := Path(os.path.realpath(self._run("where", home).rpartition("\n")[2] or "/"))).name != "mu-plugins":
            raise Problem(f"WordPress names no mu-plugins folder, run as {self.user} for {home.settings.origin}.")
        return folder / BRIDGES[self.kind]

    def _place(self, file: Path, text: str, mode: int) -> None:
        with machine.as_root():
            file.parent.mkdir(exist_ok=True)
            write_file(file, text, mode, pwd.getpwnam(self.user).pw_gid)


def find_shop(home: Path, folder: str | None = None, user: str | None = None, python: str | None = None) -> Shop | None:
    """The one in that folder, or else the one that was connected."""
    with machine.as_root():
        if folder is None and machine.manages(home) and machine.SHOP.exists():
            known = msgspec.json.decode(machine.SHOP.read_bytes(), type=Shop)
            folder, user, python = known.folder, user or known.user, python or known.python
        if not folder or folder == "none":
            return None
        path = Path(folder).absolute()
        if not (kind := next((kind for kind, mark in _MARKS.items() if (path / mark).is_file()), None)):
            raise Problem(f"{path} has neither WordPress's wp-load.php nor Django's manage.py.")
        # WordPress's files may belong to whoever deploys them, but it writes its uploads itself.
        written = path.glob("wp-content/uploads" if kind == "wordpress" else "manage.py")
        user = user or next((file.owner() for file in written if file.stat().st_uid), "www-data")
        venvs = (str(each) for base in (path, path.parent) for each in sorted(base.glob("*env/bin/python")))
        python = os.path.abspath(python) if python else next(venvs, "python3")
    allowed = pwd.getpwall() if machine.has_root() else [pwd.getpwuid(os.getuid())]
    if user not in {each.pw_name for each in allowed if each.pw_uid}:
        raise Problem("Run this with sudo, and give --shop-user the user that the shop runs as, which cannot be root.")
    return Shop(kind, str(path), user, python)


def find_connected(home: Home, folder: str | None = None, **more: str | None) -> Shop | None:
    """One that has its bridge. Release 1.1 did not note where that is, so the usual places are tried."""
    if home.settings.bridge and not folder and machine.manages(home.path) and not machine.SHOP.exists():
        folder = machine.do("find-shop")
    shop = find_shop(home.path, folder, **more)
    with machine.as_root():
        return shop if shop and shop.kind == home.settings.bridge and shop.bridge(home).exists() else None


def write_bridge(home: Path, settings: Settings, kind: str) -> Path:
    source = PACKAGE / "bridges" / kind
    values = {
        "pages": settings.base_url,
        "shop": origin_of(settings.shop_url or settings.base_url),
        "api_host": settings.bind,
        "api_path": settings.prefix,
        "cookie": "__Host-shopdoor" if settings.https else "shopdoor",
        "key": settings.shop_key,
        "phrases": json.loads((source / "phrases.json").read_bytes()),
    }
    # PHP and Python read a string in single quotes alike.
    literal = "'" + json.dumps(values).replace("\\", "\\\\").replace("'", "\\'") + "'"
    first = source / BRIDGES[kind]
    text = first.read_text("utf-8").replace("'{}'" if kind == "wordpress" else '"{}"', literal, 1)
    text += "".join(part.read_text("utf-8").removeprefix("<?php") for part in sorted({*source.glob("*.php")} - {first}))
    (home / DEPLOY).mkdir(0o700, exist_ok=True)
    write_file(home / DEPLOY / first.name, text)
    return home / DEPLOY / first.name
