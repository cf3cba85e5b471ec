"""What a view knows about the request in hand: its client, cookies, language and way back."""

import ipaddress
import re
from typing import Any, NamedTuple

from flask import (
    Flask,
    after_this_request,
    current_app,
    flash,
    g,
    get_flashed_messages,
    redirect,
    request,
    session,
    url_for,
)
from flask.sessions import SecureCookieSessionInterface
from itsdangerous import URLSafeSerializer
from werkzeug import Response

from shopdoor import languages
from shopdoor.accounts import requests
from shopdoor.accounts.rows import Account
from shopdoor.accounts.signins import Guess, Realm, browser_mark, customer_for
from shopdoor.addresses import readable_address, suggestion
from shopdoor.clock import DAY, SECOND
from shopdoor.home import Home
from shopdoor.outbox.intents import Request
from shopdoor.settings import origin_of

_LONGEST_STORED_RETURN = 500  # a longer one would make a first request measurably slower than a repeat


def home() -> Home:
    found: Home = current_app.extensions["shopdoor"]
    return found


def client() -> str:
    """Who a limit applies to: the nearest address that is not a trusted proxy. Any before it may be made up."""
    environ, proxies = request.environ, home().settings.proxies
    peer = _parse_ip(environ.get("REMOTE_ADDR", ""))  # None on a Unix socket
    for forwarded in map(_parse_ip, reversed(environ.get("HTTP_X_FORWARDED_FOR", "").split(","))):
        if not forwarded or (peer and not any(peer in network for network in proxies)):
            break
        peer = forwarded
    return peer.packed[:8].hex() if peer else ""  # IPv6 counts by /64


def _parse_ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Some proxies add the port, as in 192.0.2.1:4711 or [2001:db8::1]:4711."""
    host = re.sub(r"^(?:\[(.*)\]|([\d.]+))(?::\d+)?$", r"\1\2", text.strip())
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def guess(email: str, password: str, realm: Realm = "customer") -> Guess:
    marks = (_KNOWN[realm].read() or session.get("familiar", "")).split(".")  # version 1.1 kept one in the session
    return Guess(email, password, client(), any(marks) and browser_mark(home(), realm, email) in marks)


def trust_this_browser(email: str, realm: Realm = "customer") -> None:
    marks = ".".join([*dict.fromkeys([browser_mark(home(), realm, email), *_KNOWN[realm].read().split(".")])][:5])
    after_this_request(lambda response: _KNOWN[realm].write(response, marks, 365 * DAY // SECOND))


def remember(name: str, text: str) -> None:
    """A session is signed but readable, so what is personal is sealed."""
    session[name] = home().keys.cookie.seal(text, name.encode()).hex()


def recall(name: str) -> str:
    return home().keys.cookie.unseal(bytes.fromhex(session.get(name, "")), name.encode()) or ""


def to_check_mail(page: str, email: str, *, resend: bool) -> Response:
    if resend:
        notify(languages.gettext("We have your request for another mail."))
    remember("asked", f"{page} {readable_address(email)}")  # in the URL, the address would reach the logs
    session["asked_from"] = g.next  # a repeated request gets the first one's link
    return redirect(url_for("visitor.check_mail"))


def recall_asked() -> tuple[str, str]:
    """The form's page and the address, or two empty strings. A new address goes with the sign-in that asked for it."""
    page, _, email = recall("asked").partition(" ")
    return ("", "") if page == "change-address" and not signed_in_account() else (page, email)


def address_to_offer() -> str:
    """What an address field starts with. Links from "check your mail" keep the address itself out of the URL."""
    if "suggested" in request.args:
        return suggestion(recall_asked()[1])
    return recall_asked()[1] if "correct" in request.args else request.args.get("email", "")


def offer() -> languages.Languages:
    found: languages.Languages = current_app.extensions["shopdoor.languages"]
    return found


def prefer_language(code: str | None) -> None:
    """Answer in this language from now on, unless the request names another."""
    language, *others = offer().offered
    if others:
        if named := offer().closest(request.args.get("lang"), code):
            session["lang"] = named.code
        language = offer().choose(session.get("lang"), *(wish for wish, weight in request.accept_languages if weight))
    g.language = language.code
    languages.current.set(language)


def link_request(*, resend: bool = False) -> Request:
    """What a link needs in order to carry on in another browser."""
    return Request(g.language, g.next if len(g.next.encode()) <= _LONGEST_STORED_RETURN else "", resend)


def within_shop(url: str | None) -> str:
    """The address if it is a page of the shop, else nothing. Browsers read a backslash as a slash."""
    if not url or len(url) > 2000 or url.startswith("//") or re.search(r"[\\\x00-\x1f\x7f]", url):
        return ""
    settings = home().settings
    origins = "", settings.origin, origin_of(settings.shop_url or settings.base_url)
    return url if any(f"{url}/".startswith((f"{origin}/", f"{origin or '/'}?")) for origin in origins) else ""


def _is_ours(url: str) -> bool:
    settings = home().settings
    path = url.partition("?")[0].removeprefix(settings.origin)
    return path.startswith(settings.prefix) and current_app.url_map.bind("").test(path[len(settings.prefix) :] or "/")


def read_return_address() -> None:
    """`g.next` is where the customer began. Every link and form passes it on, so each tab keeps its own."""
    if request.method == "POST":
        g.next = within_shop(request.values.get("next", session.get("next")))
        return
    came_from = within_shop(request.referrer)  # Shopdoor's own pages give only the bare origin
    if came_from.rstrip("/") in ("", home().settings.origin) or _is_ours(came_from) or signed_in_account():
        came_from = ""
    g.next = within_shop(request.args.get("next", came_from))
    if g.next:
        session["next"] = g.next  # only for an owner's form that lacks the field


def pass_on_return_address(endpoint: str, values: dict[str, Any]) -> None:
    values.setdefault("next", g.get("next") or None)


def notify(notice: str) -> None:
    """Shown once on the next page, even after a double click."""
    get_flashed_messages()  # takes any earlier one away
    flash(notice)


def _for_bridge(url: str, word: str) -> str:
    """No page cache has the address with this word, so there the bridge gets to sign the customer in or out."""
    settings = home().settings
    if not settings.bridge or (url and _is_ours(url)):
        return url
    page, hash_sign, fragment = (url or settings.shop_url or f"{settings.origin}/").partition("#")
    return f"{page}{'&' if '?' in page else '?'}shopdoor={word}{hash_sign}{fragment}"


def back_to_shop() -> str:
    """For a link. Without a bridge, the page where a guest began may only send them to sign in again."""
    began = g.get("next", "") if home().settings.bridge or g.get("customer") else ""
    return _for_bridge(began if began and not _is_ours(began) else home().settings.shop_url, "back")


def go_back(notice: str = "", word: str = "back", otherwise: str = "account.index") -> Response:
    """To the return address. The shop's pages show no notice, so one left for them would turn up later, out of date."""
    target = _for_bridge(g.next, word) or url_for(otherwise)
    for name in ("next", "asked_from", "asked"):  # the next person at this computer must not see the address
        session.pop(name, None)
    if notice and _is_ours(target):
        notify(notice)
    return redirect(target)


class Cookie(NamedTuple):
    name: str
    admin_only: bool = False  # and so never sent to the shop's paths

    @property
    def full_name(self) -> str:
        return ("" if not home().settings.https else "__Secure-" if self.admin_only else "__Host-") + self.name

    @property
    def path(self) -> str:
        return f"{home().settings.prefix}/admin" if self.admin_only else "/"

    def read(self) -> str:
        return request.cookies.get(self.full_name, "")

    def write(self, response: Response, value: str, max_age: int | None = None) -> Response:
        secure = home().settings.https
        response.set_cookie(
            self.full_name, value, max_age, path=self.path, secure=secure, httponly=True, samesite="Lax"
        )
        return response

    def delete(self, response: Response) -> Response:
        return self.write(response, "", max_age=0)


# The tokens of sign-ins, which are held on the server.
CUSTOMER = Cookie("shopdoor")
ADMIN = Cookie("shopdoor-admin", admin_only=True)
_KNOWN = {"customer": Cookie("shopdoor-known"), "admin": Cookie("shopdoor-admin-known", admin_only=True)}


def signed_in_account() -> Account | None:
    if not (token := CUSTOMER.read()):
        return None
    with home().db.read() as tx:
        return customer_for(tx, home().keys, token)


def pending_address(account: Account) -> str | None:
    with home().db.read() as tx:
        return requests.pending_address(tx, home(), account.id)


class Sessions(SecureCookieSessionInterface):
    """Flask's session, with one cookie for the admin's pages and another for the rest."""

    def __init__(self, key: bytes) -> None:
        # With no timestamp: Flask's own refuses a cookie from the future, as after a clock has stepped back.
        self._serializer = URLSafeSerializer(key, salt="session")

    def _cookie(self) -> Cookie:
        admin = request.path.startswith("/admin/")
        return Cookie("shopdoor-admin-forms" if admin else "shopdoor-forms", admin_only=admin)

    def get_cookie_name(self, app: Flask) -> str:
        return self._cookie().full_name

    def get_cookie_path(self, app: Flask) -> str:
        return self._cookie().path

    def get_signing_serializer(self, app: Flask) -> Any:
        return self._serializer
