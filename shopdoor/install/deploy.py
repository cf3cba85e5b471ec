"""The home's deploy folder: the files that an owner edits and installs. Their edits are never overwritten."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from shopdoor import ASSETS
from shopdoor.home import DEPLOY, user_name, write_private
from shopdoor.settings import BIND, SHOP, Settings

CRONTAB, UNIT = "crontab", "shopdoor.service"
PROXY_FILES = ("nginx.conf", "Caddyfile")
_ADDRESS = r"([\w.:\[\]-]+:\d+)"
_FIRST_CRONTAB = re.compile(r"(\* ){5}[^|>\n]+ send --stay 60 --home [^|>\n]+\n")  # as release 1.0 wrote it


def render(name: str, **values: object) -> str:
    templates = Environment(
        loader=FileSystemLoader(ASSETS / "templates" / "setup"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template(name).render(values)


def read(home: Path, name: str) -> str:
    file = home / DEPLOY / name
    return file.read_text(encoding="utf-8", errors="surrogateescape") if file.is_file() else ""


def service_address(home: Path) -> str:
    found = re.search(rf'^ExecStart=.*--bind[ =]"?{_ADDRESS}', read(home, UNIT), re.M)
    return found[1] if found else BIND


def _shop_address(proxy_file: str, bind: str) -> str | None:
    shops = re.findall(rf"^\s*(?:proxy_pass http://|reverse_proxy ){_ADDRESS};?\s*$", proxy_file, re.M)
    return next((address for address in reversed(shops) if address != bind), None)


def backup_folder(home: Path) -> Path:
    """Beside the home where that is allowed, so that the backups outlive a deleted home."""
    beside = home.with_name(f"{home.name.lstrip('.')}-backups")
    return beside if os.access(home.parent, os.W_OK) else home / "backups"


def write_missing(home: Path, settings: Settings, bind: str | None = None, shop: str | None = None) -> list[str]:
    (home / DEPLOY).mkdir(0o700, exist_ok=True)
    missing = {name: text for name, text in _generate(home, settings, bind, shop) if not read(home, name)}
    for name, text in missing.items():
        write_private(home / DEPLOY / name, text)
    return list(missing)


def renew(home: Path, settings: Settings) -> list[Path]:
    """Write this release's files, with the owner's addresses and closed paths, as NAME.new beside any that differ."""
    written = [home / DEPLOY / name for name in write_missing(home, settings)]
    for name, text in _generate(home, settings):
        present = read(home, name)
        if text != present:
            unedited = name == CRONTAB and _FIRST_CRONTAB.fullmatch(present)
            written.append(home / DEPLOY / (name if unedited else f"{name}.new"))
            write_private(written[-1], text)
    return written


def adopt(home: Path, settings: Settings, bind: str | None, shop: str | None) -> list[Path]:
    """Fit restored files to this machine. Return the former versions of those that had to be written afresh."""
    old_bind, kept = service_address(home), []
    for name in PROXY_FILES:
        if text := read(home, name):
            moves = {old_bind: bind, _shop_address(text, old_bind): shop}
            words = re.split(_ADDRESS, text)
            write_private(home / DEPLOY / name, "".join(moves.get(word) or word for word in words))
    here = _values(home, settings, bind or old_bind, SHOP)
    unit_fits = all(str(here[part]) in read(home, UNIT) for part in ("unit_program", "unit_home", "bind"))
    unit_fits &= f"User={here['user']}\n" in read(home, UNIT)
    for name in () if unit_fits else (CRONTAB, UNIT):
        if (file := home / DEPLOY / name).exists():
            kept.append(file.replace(f"{file}.old"))
    write_missing(home, settings, bind or old_bind, shop)
    return kept


def _generate(
    home: Path, settings: Settings, bind: str | None = None, shop: str | None = None
) -> Iterator[tuple[str, str]]:
    bind = bind or service_address(home)
    for name in (CRONTAB, UNIT, *PROXY_FILES):
        present = read(home, name)
        values = _values(home, settings, bind, shop or _shop_address(present, bind) or SHOP)
        yield name, render(name, closed=closed_paths(name, present), **values)


def _values(home: Path, settings: Settings, bind: str, shop: str) -> dict[str, object]:
    script = Path(sys.executable).with_name("shopdoor")
    program = [str(script)] if script.exists() else [sys.executable, "-m", "shopdoor"]
    url = urlsplit(settings.base_url)

    def for_cron(*words: object) -> str:
        return shlex.join([*program, *map(str, words), "--home", str(home)]).replace("%", r"\%")

    return {
        "send_command": for_cron("send", "--stay", 60),
        "backup_command": for_cron("backup", backup_folder(home), "--keep", 14),
        "unit_program": " ".join(map(_unit_word, program)),
        "unit_arguments": " ".join(map(_unit_word, ["serve", "--bind", bind, "--home", str(home)])),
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


def _unit_word(word: str) -> str:
    if shlex.quote(word) == word:
        return word.replace("%", "%%")
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    return f'"{escaped}"'


_NGINX = re.compile(r"""^\s*location\s+((?:"[^"]*"|[^{"])+?)\s*\{[^{}]*?auth_request\s+/_shopdoor/required""", re.M)
_CADDY_ROUTE = re.compile(r"(?:route|handle)\s+(\S+)\s*\{\s*forward_auth[^{}]*\{[^{}]*optional=0")
EXAMPLE = "/members/"


def closed_paths(name: str, text: str) -> list[str]:
    """In the syntax of that file: nginx's locations, or Caddy's path patterns."""
    text = re.sub(r"(?:^|\s)#.*", "", text, flags=re.M)
    if name == "nginx.conf":
        return [_in_any_case(location) for location in _NGINX.findall(text)]
    paths = []
    for matcher in _CADDY_ROUTE.findall(text):
        listed = re.search(rf"^\s*{re.escape(matcher)}\s+(?:path\s.*|\{{[^{{}}]*\}})", text, re.M)
        lines = re.findall(r"(?<!not )\bpath\s+(.*)", listed[0]) if listed else []
        for line in [matcher] if matcher.startswith("/") else lines:
            paths += re.findall(r'"[^"]*"|[^\s}]+', line)
    return paths


def _in_any_case(location: str) -> str:
    """nginx matches a plain prefix in one letter case only, and many shops serve a page in any."""
    if not (plain := re.fullmatch(r"(/[\w/.-]*?)(/?)", location)):
        return location
    return "~* ^" + plain[1].replace(".", r"\.") + ("(/|$)" if plain[2] else "")


def sample_pages(rule: str) -> Iterator[str | None]:
    """Pages that a rule closes. None stands for those of a pattern too intricate to tell."""
    modifier, _, pattern = rule.replace('"', "").rpartition(" ")
    if not modifier.startswith("~"):
        yield "/" + pattern.removesuffix("*").replace("*", "x").removeprefix("/")
    elif choice := re.search(r"\((?:\?:)?([^()]*)\)", pattern := pattern.replace("(/|$)", "/")):
        for each in choice[1].split("|"):
            yield from sample_pages(f"~ {pattern[: choice.start()]}{each}{pattern[choice.end() :]}")
    else:
        path = pattern.removeprefix("^").removesuffix("$").replace(r"\.", ".")
        yield path if re.fullmatch(r"/[\w/.-]*", path) else None
