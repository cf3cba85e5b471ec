"""What a view knows about the request in hand."""

import ipaddress
import re

from flask import current_app, request, session, url_for

from shopdoor.accounts.signins import Guess, Realm, browser_mark
from shopdoor.home import Home
from shopdoor.settings import Settings, origin_of

_BROWSER_MARK = "familiar"  # the name under which released versions stored it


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
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def guess(email: str, password: str, realm: Realm = "customer") -> Guess:
    return Guess(email, password, client(), session.get(_BROWSER_MARK) == browser_mark(home(), realm, email))


def trust_this_browser(email: str, realm: Realm = "customer") -> None:
    session[_BROWSER_MARK] = browser_mark(home(), realm, email)


def remember_asked(page: str, email: str) -> None:
    """For "check your mail". In the URL the address would reach the logs, and a session is signed but readable."""
    session["asked"] = home().keys.cookie.seal(f"{page} {email}", b"asked").hex()


def recall_asked() -> tuple[str, str]:
    """The form's page and the address, or two empty strings."""
    page, _, email = (home().keys.cookie.unseal(bytes.fromhex(session.get("asked", "")), b"asked") or "").partition(" ")
    return page, email


def within_shop(url: str | None, settings: Settings) -> str | None:
    """The address if it is a page of the shop, else None. Browsers read a backslash as a slash."""
    if not url or len(url) > 2000 or re.search(r"[\\\x00-\x1f\x7f]", url):
        return None
    if url.startswith("/"):
        return None if url.startswith("//") else url
    origins = {settings.origin, origin_of(settings.shop_url or settings.base_url)}
    return url if any(f"{url}/".startswith((f"{origin}/", f"{origin}?")) for origin in origins) else None


def remember_return_address() -> None:
    """Kept in the session, so that it lasts through a signup or a reset."""
    settings = home().settings
    target = within_shop(request.args.get("next"), settings)
    if target is None and "next" not in request.args:
        # Shopdoor's own pages give only the bare origin as referrer.
        came_from = within_shop(request.environ.get("HTTP_REFERER"), settings)
        if came_from and came_from.rstrip("/") != settings.origin and not _is_ours(came_from):
            target = came_from
    if target and session.get("next") != target:
        session["next"] = target


def _is_ours(url: str) -> bool:
    settings = home().settings
    path = url.partition("?")[0].removeprefix(settings.origin)
    return path.startswith(settings.prefix) and current_app.url_map.bind("").test(path[len(settings.prefix) :] or "/")


def take_return_address() -> str:
    settings = home().settings
    remembered = session.pop("next", None)
    return within_shop(request.values.get("next") or remembered, settings) or url_for("account.index")
