"""Telling the owner, through their monitor. Nothing here holds an address, and the URLs are secrets."""

import fcntl
import os
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from shopdoor.database import DatabaseProblem, try_lock
from shopdoor.errors import Problem, log
from shopdoor.home import HEARTBEATS, Home
from shopdoor.monitoring.alerts import DATABASE_FAILS, alerts

_TIMEOUT = 10  # seconds


def call(url: str, text: str | None = None) -> None:
    """A GET, or a POST of the text. Raises Problem."""
    headers = {"User-Agent": "shopdoor", "Content-Type": "text/plain; charset=utf-8"}
    try:
        with urlopen(Request(url, text.encode() if text else None, headers), timeout=_TIMEOUT) as response:
            if text and response.url != url:  # a redirect drops the text
                raise Problem("it redirects to another address")
    except HTTPError as error:
        raise Problem(f"it answers {error.code}") from None
    except (OSError, HTTPException, ValueError):
        raise Problem("it cannot be reached") from None


def tell_owner(home: Home) -> None:
    settings = home.settings
    if not (settings.heartbeat_url or settings.notify_url):
        return
    try:
        with home.db.read() as tx:
            raised = alerts(tx, home)
    except DatabaseProblem:
        raised = [DATABASE_FAILS]
    try:
        if settings.heartbeat_url and not any(alert.level == "outage" for alert in raised):
            call(settings.heartbeat_url)
    except Problem as problem:
        log.warning("heartbeat_failed %s", problem)
    try:
        if settings.notify_url:
            texts = {each.name: f"{each.level.capitalize()}: {each.message} {each.remedy}" for each in raised}
            _notify(home, texts, complete=raised != [DATABASE_FAILS])
    except (Problem, OSError) as problem:
        log.warning("notify_failed %s", problem)


def _notify(home: Home, texts: dict[str, str], *, complete: bool) -> None:
    """An empty file stands for each alert that has been told, so this works while the database does not."""
    folder, url, shop = home.path / HEARTBEATS, home.settings.notify_url, home.settings.shop_name
    folder.mkdir(0o700, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if not try_lock(descriptor, fcntl.LOCK_EX):
            return  # another run is at it
        told = {file.stem for file in folder.glob("*.told")}
        for name in [name for name in texts if name not in told]:
            call(url, f"{shop}: {texts[name]} ({name})")
            (folder / f"{name}.told").touch(0o600)
        for name in sorted(told - set(texts)) if complete else ():
            call(url, f"{shop}: Cleared: the alert {name} is over.")
            (folder / f"{name}.told").unlink()
    finally:
        os.close(descriptor)
