"""What a view knows about the request in hand: its client, cookies, language and way back."""

import ipaddress
import re
from typing import Any, NamedTuple

from flask import Flask, current_app, flash, get_flashed_messages, redirect, request, session, url_for
from flask.sessions import SecureCookieSessionInterface
from itsdangerous import URLSafeSerializer
from markupsafe import Markup, escape
from werkzeug import Response
from werkzeug.local import LocalProxy

from shopdoor import languages
from shopdoor.accounts.rows import Account
from shopdoor.accounts.signins import Guess, Realm, browser_mark, customer_for
from shopdoor.addresses import readable_address, suggestion
from shopdoor.home import Home
from shopdoor.languages import ENGLISH, Languages, current, fill, ngettext
from shopdoor.outbox.intents import Request
from shopdoor.settings import Settings, origin_of

_BROWSER_MARK = "familiar"  # the name under which released versions stored it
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
    return Guess(email, password, client(), session.get(_BROWSER_MARK) == browser_mark(home(), realm, email))


def trust_this_browser(email: str, realm: Realm = "customer") -> None:
    session[_BROWSER_MARK] = browser_mark(home(), realm, email)


def remember_asked(page: str, email: str) -> None:
    """For "check your mail". In the URL the address would reach the logs, and a session is signed but readable."""
    session["asked"] = home().keys.cookie.seal(f"{page} {readable_address(email)}", b"asked").hex()


def recall_asked() -> tuple[str, str]:
    """The form's page and the address, or two empty strings."""
    page, _, email = (home().keys.cookie.unseal(bytes.fromhex(session.get("asked", "")), b"asked") or "").partition(" ")
    return page, email


def forget_asked() -> None:
    """The next person at this computer must not see the address."""
    session.pop("asked", None)


def address_to_offer() -> str:
    """What an address field starts with. Links from "check your mail" keep the address itself out of the URL."""
    if "suggested" in request.args:
        return suggestion(recall_asked()[1])
    return recall_asked()[1] if "correct" in request.args else request.args.get("email", "")


def language() -> str:
    return languages.current.get().code


def link_request(*, resend: bool = False) -> Request:
    """What a link needs in order to carry on in another browser."""
    target = return_address()
    return Request(language(), target if len(target.encode()) <= _LONGEST_STORED_RETURN else "", resend)


def bind_forms_to(account_id: int) -> None:
    """A form that is still open for another account then fails its CSRF check, and is shown afresh."""
    if last_customer() != account_id:
        if "customer" in session:
            session.pop("csrf_token", None)
        session["customer"] = home().keys.cookie.seal(str(account_id), b"customer").hex()


def unbind_forms() -> None:
    session.pop("customer", None)
    session.pop("csrf_token", None)


def last_customer() -> int | None:
    """Whose account pages this browser last saw. That is no sign-in."""
    account_id = home().keys.cookie.unseal(bytes.fromhex(session.get("customer", "")), b"customer")
    return int(account_id) if account_id else None


def within_shop(url: str | None, settings: Settings) -> str | None:
    """The address if it is a page of the shop, else None. Browsers read a backslash as a slash."""
    if not url or len(url) > 2000 or re.search(r"[\\\x00-\x1f\x7f]", url):
        return None
    if url.startswith("/"):
        return None if url.startswith("//") else url
    origins = {settings.origin, origin_of(settings.shop_url or settings.base_url)}
    return url if any(f"{url}/".startswith((f"{origin}/", f"{origin}?")) for origin in origins) else None


def is_navigation() -> bool:
    """False for an image, a prefetch or a script's fetch, which the visitor does not see as a page."""
    return request.headers.get("Sec-Fetch-Dest", "document") == "document" and "Sec-Purpose" not in request.headers


def remember_return_address(url: str | None) -> None:
    """Kept in the session, so that it lasts through a signup or a reset. None forgets it."""
    target = within_shop(url, home().settings)
    if is_navigation() and session.get("next") != target:
        session["next"] = target


def remember_arrival() -> None:
    """Return to the page that `next` names, or else to the shop's page that linked here."""
    settings = home().settings
    target = within_shop(request.args.get("next"), settings)
    if "next" not in request.args:
        # Shopdoor's own pages give only the bare origin as referrer.
        came_from = within_shop(request.environ.get("HTTP_REFERER"), settings)
        if came_from and came_from.rstrip("/") != settings.origin and not _is_ours(came_from):
            target = came_from
    if target:
        remember_return_address(target)


def _is_ours(url: str) -> bool:
    settings = home().settings
    path = url.partition("?")[0].removeprefix(settings.origin)
    return path.startswith(settings.prefix) and current_app.url_map.bind("").test(path[len(settings.prefix) :] or "/")


def return_address() -> str:
    return within_shop(request.values.get("next") or session.get("next"), home().settings) or ""


def notify(notice: str) -> None:
    """Shown once on the next page, even after a double tap."""
    get_flashed_messages()  # takes any earlier one away
    flash(notice)


def go_back(notice: str = "", otherwise: str = "account.index") -> Response:
    """To the return address. The shop's pages show no notice, so one left for them would turn up later, out of date."""
    target = return_address() or url_for(otherwise)
    remember_return_address(None)
    forget_asked()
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


def signed_in_account() -> Account | None:
    token = CUSTOMER.read()
    if not token:
        return None
    with home().db.read() as tx:
        return customer_for(tx, home().keys, token)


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


def install_languages(app: Flask, home: Home) -> None:
    app.extensions["shopdoor.languages"] = languages = Languages(home.settings.languages, home.path)
    languages.check()
    app.jinja_env.globals.update(_=_translate, ngettext=ngettext, language=LocalProxy(current.get))
    app.before_request(_choose)
    app.teardown_request(lambda _: current.set(ENGLISH))  # type: ignore[type-var]


def _translate(phrase: str, **values: object) -> Markup:
    """A phrase is plain text, but a value may be markup."""
    text = escape(current.get().phrases.gettext(phrase))
    return Markup(fill(text, {name: escape(value) for name, value in values.items()})) if values else text


def _choose() -> None:
    if "shop" not in request.blueprints and not request.path.startswith(("/admin/", "/static/")):
        prefer_language(None)


def prefer_language(code: str | None) -> None:
    """Answer in this language from now on, unless the request names another."""
    languages: Languages = current_app.extensions["shopdoor.languages"]
    if len(languages.offered) == 1:
        current.set(languages.offered[0])
        return
    named = languages.closest(request.args.get("lang"), code)
    if named and is_navigation():
        session["lang"] = named.code
    accepted = [wish for wish, quality in request.accept_languages if quality]
    current.set(named or languages.choose(session.get("lang"), *accepted))
