"""What the shop and its monitor ask: who is signed in, what has changed, and is all well. It only reads."""

import hmac
import string
from typing import NamedTuple
from urllib.parse import parse_qs, quote

import msgspec
from flask import Blueprint, Response, abort, request
from flask.typing import ResponseReturnValue

from shopdoor.accounts import changes
from shopdoor.errors import Problem
from shopdoor.home import note_heartbeat
from shopdoor.monitoring.alerts import has_outage
from shopdoor.web.context import home, signed_in_account, within_shop

pages = Blueprint("shop", __name__)
_ANY_METHOD = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


class Customer(NamedTuple):
    id: str  # never changes, and is never reused
    email: str
    email_verified: bool
    external_id: str | None  # from an import


def current_customer() -> Customer | None:
    """Who is signed in. Works in any view of an app that Shopdoor is mounted in."""
    account = signed_in_account()
    if account is None:
        return None
    return Customer(account.public_id, account.email, account.email_verified, account.external_id)


@pages.get("/session")
def session() -> ResponseReturnValue:
    customer = current_customer()
    return customer._asdict() if customer else ({"error": "not signed in"}, 401)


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


@pages.get("/changes")
def list_changes() -> ResponseReturnValue:
    key = home().settings.shop_key
    if not key:
        abort(404)
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), key.encode()):
        return {"error": "The key is not Shopdoor's SHOP_KEY."}, 401, {"WWW-Authenticate": "Bearer"}
    note_heartbeat(home().path, "shop_asked", home().db.clock())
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
