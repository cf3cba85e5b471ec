"""The service, cron and proxy files, rendered from the settings. Only one that nobody has edited is ever rewritten."""

import hashlib
import os
import shlex
import sys
from pathlib import Path
from urllib.parse import urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from shopdoor import ASSETS
from shopdoor.home import DEPLOY, user_name, write_file
from shopdoor.settings import Settings

CRONTAB, UNIT = "crontab", "shopdoor.service"
PROXY_FILES = ("nginx.conf", "Caddyfile")


def render(name: str, /, **values: object) -> str:
    loader = FileSystemLoader(ASSETS / "templates" / "setup")
    templates = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    templates.filters["shell"] = lambda word: shlex.quote(str(word))
    return templates.get_template(name).render(values)


def program() -> list[str]:
    script = Path(sys.executable).with_name("shopdoor")
    return [str(script)] if script.exists() else [sys.executable, "-m", "shopdoor"]


def backup_folder(home: Path) -> Path:
    """Beside the home where that is allowed, so that the backups outlive a deleted home."""
    beside = home.with_name(f"{home.name.lstrip('.')}-backups")
    return beside if os.access(home.parent, os.W_OK) else home / "backups"


def generate(name: str, home: Path, settings: Settings, **more: object) -> str:
    known = {"home": home, "user": user_name(home.stat().st_uid).lstrip("#"), "backups": backup_folder(home)}
    return _signed(render(name, settings=settings, url=urlsplit(settings.base_url), program=program(), **known, **more))


def _signed(text: str) -> str:
    checksum = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
    return f"# Written by Shopdoor from its settings ({checksum}). Once you edit it, Shopdoor leaves it alone.\n{text}"


def is_owners(file: Path) -> bool:
    """Edited, or written by somebody else. That includes releases up to 1.1, whose files were meant to be edited."""
    return file.exists() and (text := file.read_text("utf-8", "replace")) != _signed(text.partition("\n")[2])


def renew(home: Path, settings: Settings) -> list[Path]:
    """Write the home's deploy folder. Return the files that are the owner's, and were left alone."""
    (home / DEPLOY).mkdir(0o700, exist_ok=True)
    files = [home / DEPLOY / name for name in (CRONTAB, UNIT, *PROXY_FILES)]
    for file in files:
        if not is_owners(file):
            write_file(file, generate(file.name, home, settings))
    return list(filter(is_owners, files))
