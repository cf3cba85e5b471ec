"""The pages for signed-in customers only, as the owner has listed them in a proxy file."""

import re
from collections.abc import Iterator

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
