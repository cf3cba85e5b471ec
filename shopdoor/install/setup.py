"""Creating a home, with the files that an owner installs from it."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from shopdoor.assets import ASSETS
from shopdoor.database import create_database
from shopdoor.errors import Problem
from shopdoor.home import DATABASE, IN_USE, OVERRIDES, SETTINGS, check_owner, user_name, write_key, write_private
from shopdoor.settings import BIND, PREFIX, SHOP, Settings
from shopdoor.settings_file import FIELDS, build_settings, quote

DEPLOY_FILES = ("crontab", "shopdoor.service", "nginx.conf", "Caddyfile")


def check_empty(home: Path) -> None:
    check_owner(home)
    if home.exists() and (not home.is_dir() or any(home.iterdir())):
        raise Problem(f"{home} is not empty, and Shopdoor never overwrites a home.")


def create_home(home: Path, texts: Mapping[str, str], bind: str = BIND, shop: str = SHOP) -> None:
    check_empty(home)
    settings = build_settings(texts)

    def line(name: str, example: str = "") -> str:
        if texts.get(name):
            return f"{PREFIX}{name.upper()}={quote(texts[name])}"
        return f"#{PREFIX}{name.upper()}={quote(example or str(FIELDS[name].default))}"

    home.mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    for folder in OVERRIDES:
        (home / folder).mkdir(0o700)
    write_key(home)
    (home / IN_USE).touch(0o600)
    create_database(home / DATABASE)
    write_private(home / SETTINGS, render("settings.env.txt", line=line))
    write_deploy_files(home, settings, bind, shop)


def write_deploy_files(home: Path, settings: Settings, bind: str, shop: str) -> None:
    script = Path(sys.executable).with_name("shopdoor")
    program = [str(script)] if script.exists() else [sys.executable, "-m", "shopdoor"]
    url = urlsplit(settings.base_url)
    values = {
        "cron_command": shlex.join([*program, "send", "--stay", "60", "--home", str(home)]).replace("%", r"\%"),
        "unit_command": " ".join(map(_unit_word, [*program, "serve", "--bind", bind, "--home", str(home)])),
        "unit_home": _unit_word(str(home)).replace("$$", "$"),
        "user": user_name(os.geteuid()).lstrip("#"),
        "origin": settings.origin,
        "https": settings.https,
        "host": url.hostname,
        "port": url.port or (443 if settings.https else 80),
        "prefix": settings.prefix,
        "bind": bind,
        "shop": shop,
    }
    (home / "deploy").mkdir(0o700, exist_ok=True)
    for name in DEPLOY_FILES:
        (home / "deploy" / name).write_text(render(name, **values), encoding="utf-8")


def render(name: str, **values: object) -> str:
    templates = Environment(
        loader=FileSystemLoader(ASSETS / "templates" / "setup"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template(name).render(values)


def _unit_word(word: str) -> str:
    if shlex.quote(word) == word:
        return word.replace("%", "%%")
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    return f'"{escaped}"'
