"""What the shop and its monitor ask: who is signed in, is this password right, what has changed, and is all well."""

import hmac
import string
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qs, quote

import msgspec
from flask import Blueprint, Response, abort, request, session
from flask.typing import ResponseReturnValue

from shopdoor.accounts import changes, customers, requests, signins
from shopdoor.accounts.rows import Account
from shopdoor.addresses import clean_address, unwrap
from shopdoor.clock import SECOND
from shopdoor.errors import Problem
from shopdoor.home import note_heartbeat
from shopdoor.monitoring.alerts import has_outage
from shopdoor.outbox.intents import Request
from shopdoor.web import context
from shopdoor.web.context import home, within_shop
from shopdoor.web.forms import sign_in

pages = Blueprint("shop", __name__)
keyed = Blueprint("keyed", __name__)  # the calls that need SHOP_KEY
pages.register_blueprint(keyed)

_WRONG = {"error": "The email address or the password is not right."}, 403
_ANY_METHOD = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


class Customer(NamedTuple):
    id: str  # never changes, and is never reused
    email: str
    email_verified: bool
    external_id: str | None  # from an import


def current_customer() -> Customer | None:
    """Who is signed in. Works in any view of an app that Shopdoor is mounted in."""
    account = context.signed_in_account()
    return _customer(account) if account else None


def _customer(account: Account) -> Customer:
    return Customer(account.public_id, account.email, account.email_verified, account.external_id)


def _describe(token: str) -> ResponseReturnValue:
    with home().db.read() as tx:
        account = signins.customer_for(tx, home().keys, token)
    if account is None:
        return {"error": "not signed in"}, 401
    return _customer(account)._asdict() | ({"expires_at": account.expires_at // SECOND} if _has_key() else {})


@pages.get("/session")
def read_session() -> ResponseReturnValue:
    return _describe(context.CUSTOMER.read())


def _has_key() -> bool:
    key, (scheme, _, given) = home().settings.shop_key, request.headers.get("Authorization", "").partition(" ")
    return bool(key) and scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), key.encode())


@keyed.before_request
def require_shop_key() -> ResponseReturnValue | None:
    if not home().settings.shop_key:
        abort(404)
    if not _has_key():
        return {"error": "The key is not Shopdoor's SHOP_KEY."}, 401, {"WWW-Authenticate": "Bearer"}
    note_heartbeat(home().path, "shop_asked", home().db.clock())
    return None


def _typed() -> tuple[str, str]:
    """What is no address, such as a user name, is a wrong guess like any other."""
    typed = request.form.get("email", "")
    with suppress(Problem):
        typed = clean_address(unwrap(typed))
    return typed, request.form.get("password", "")


@keyed.post("/session")
def start_session() -> ResponseReturnValue:
    token = sign_in(*_typed())
    return _describe(token) if token else _WRONG


@keyed.delete("/session")
def end_session() -> ResponseReturnValue:
    signins.sign_out(home(), context.CUSTOMER.read())
    session.pop("asked", None)
    return context.CUSTOMER.delete(Response("{}", mimetype="application/json"))


@keyed.post("/check-password")
def check_password() -> ResponseReturnValue:
    holder = signins.check_password(home(), "customer", "customer login", context.guess(*_typed()))
    with home().db.read() as tx:
        account = customers.by_id(tx, holder.id) if holder else None
    return _customer(account)._asdict() if account else _WRONG


@keyed.post("/customers")
def invite_customer() -> ResponseReturnValue:
    try:
        email = clean_address(unwrap(request.form.get("email", "")))
    except Problem as problem:
        return {"error": str(problem)}, 400
    details = Request(context.offer().choose(request.form.get("lang")).code)
    with home().db.write() as tx:
        requests.request_link(tx, home(), email, f"staff {email}", details, signup=True)
    return {}, 202


@keyed.delete("/customers/<public_id>")
def erase_customer(public_id: str) -> ResponseReturnValue:
    with home().db.read() as tx:
        account = customers.by_public_id(tx, public_id)
    if account:
        customers.erase_by_id(home(), account.id)
    return {}


def _identity(public_id: str, email: str, external_id: str) -> dict[str, str]:
    in_ascii = quote(external_id, safe=string.punctuation.replace("%", ""))
    return {"Remote-User": public_id, "Remote-Email": email, "Remote-External-Id": in_ascii}


@pages.route("/auth/<any(nginx, forward):proxy>", methods=_ANY_METHOD)
def forward_auth(proxy: str) -> ResponseReturnValue:
    if customer := current_customer():
        return "", 200, _identity(customer.id, customer.email, customer.external_id or "")
    settings = home().settings
    asked_for = request.headers.get("X-Forwarded-Uri") or request.headers.get("X-Original-URI", "")
    # Unless its own address has a query, Caddy passes on the visitor's, who could then add "optional".
    visitors_own = proxy == "forward" and "optional" in parse_qs(asked_for.partition("?")[2])
    if request.args.get("optional") == "1" and not visitors_own:
        return "", 200, _identity("", "", "")  # empty, so that a proxy overwrites a forged one
    target = within_shop(asked_for)
    login = f"{settings.base_url}/login" + (f"?next={quote(target, safe='/', encoding='latin-1')}" if target else "")
    return "", 401 if proxy == "nginx" else 302, {"Location": login}


@keyed.get("/changes")
def list_changes() -> ResponseReturnValue:
    try:
        with home().db.read() as tx:
            page = changes.page_after(tx, request.args.get("after", ""))
    except changes.StaleCursor as stale:
        return {"error": str(stale), "next": ""}, 410
    except Problem as problem:
        return {"error": str(problem)}, 400
    return Response(msgspec.json.encode(page), mimetype="application/json")


@pages.get("/health")
def health() -> Response:
    with home().db.read() as tx:
        failing = has_outage(tx, home())
    return Response("failing\n" if failing else "ok\n", 503 if failing else 200, content_type="text/plain")
