"""What a view knows about the request in hand."""

import ipaddress
import re
from functools import lru_cache

from flask import current_app, request, session

from shopdoor.accounts.signins import Guess, Realm, familiar_mark
from shopdoor.home import Home
from shopdoor.settings import Settings, origin_of

_ip = lru_cache(maxsize=64)(ipaddress.ip_address)


def home() -> Home:
    found: Home = current_app.extensions["shopdoor"]
    return found


def client() -> str:
    """Who a limit applies to. Only the last forwarded address is the proxy's own word."""
    environ = request.environ
    peer = _parse_ip(environ.get("REMOTE_ADDR", ""))
    if peer is None or any(peer in network for network in home().settings.proxies):  # None: a Unix socket
        peer = _parse_ip(environ.get("HTTP_X_FORWARDED_FOR", "").rpartition(",")[2]) or peer
    return peer.packed[:8].hex() if peer else ""  # IPv6 counts by /64


def _parse_ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = _ip(text.strip()) if text else None
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def guess(email: str, password: str, realm: Realm = "customer") -> Guess:
    return Guess(email, password, client(), session.get("familiar") == familiar_mark(home(), realm, email))


def become_familiar(email: str, realm: Realm = "customer") -> None:
    session["familiar"] = familiar_mark(home(), realm, email)


def within_shop(url: str | None, settings: Settings) -> str | None:
    """The address if it is a page of the shop, else None. Browsers read a backslash as a slash."""
    if not url or len(url) > 2000 or re.search(r"[\\\x00-\x1f\x7f]", url):
        return None
    if url.startswith("/"):
        return None if url.startswith("//") else url
    origins = {settings.origin, origin_of(settings.shop_url or settings.base_url)}
    return url if any(f"{url}/".startswith((f"{origin}/", f"{origin}?")) for origin in origins) else None


def remember_return_address() -> None:
    """Kept in the form cookie, so that it lasts through a signup or a reset."""
    settings = home().settings
    target = within_shop(request.args.get("next"), settings)
    if target is None and "next" not in request.args:
        # Shopdoor's own pages give only the bare origin as referrer.
        came_from = within_shop(request.environ.get("HTTP_REFERER"), settings)
        target = (
            came_from if came_from and came_from.rstrip("/") != settings.origin and not _is_ours(came_from) else None
        )
    if target and session.get("next") != target:
        session["next"] = target


def _is_ours(url: str) -> bool:
    settings = home().settings
    path = url.partition("?")[0].removeprefix(settings.origin)
    return path.startswith(settings.prefix) and current_app.url_map.bind("").test(path[len(settings.prefix) :] or "/")


def take_return_address() -> str:
    settings = home().settings
    remembered = session.pop("next", None)
    return within_shop(request.values.get("next") or remembered, settings) or f"{settings.prefix}/"
