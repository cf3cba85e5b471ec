"""What the shop and its monitor ask: who is signed in, and is all well. Nothing here writes."""

from typing import NamedTuple
from urllib.parse import parse_qs, quote

from flask import Blueprint, Response, request
from flask.typing import ResponseReturnValue
from msgspec import json

from shopdoor.accounts import signins
from shopdoor.database import Row
from shopdoor.operations.alerts import alerts
from shopdoor.web import cookies
from shopdoor.web.context import home, within_shop

pages = Blueprint("shop", __name__)
_ANY_METHOD = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


class Customer(NamedTuple):
    id: str  # never changes, and is never reused
    email: str
    email_verified: bool
    external_id: str | None  # from an import


def signed_in_account() -> "Row | None":
    found = home()
    token = cookies.CUSTOMER.read(found.settings)
    if not token:
        return None
    with found.db.read() as tx:
        return signins.customer_for(tx, found.keys, token)


def current_customer() -> Customer | None:
    """Who is signed in. Works in any view of an app that Shopdoor is mounted in."""
    account = signed_in_account()
    if account is None:
        return None
    return Customer(account.public_id, account.email, bool(account.email_verified), account.external_id)


@pages.get("/session")
def session() -> Response:
    customer = current_customer()
    body = customer._asdict() if customer else {"error": "not signed in"}
    return Response(json.encode(body), 200 if customer else 401, content_type="application/json")


@pages.route("/auth/<any(nginx, forward):proxy>", methods=_ANY_METHOD)
def forward_auth(proxy: str) -> ResponseReturnValue:
    if customer := current_customer():
        return "", 200, {"Remote-User": customer.id, "Remote-Email": customer.email}
    settings = home().settings
    asked_for = request.headers.get("X-Forwarded-Uri") or request.headers.get("X-Original-URI", "")
    # Unless its own address has a query, Caddy passes on the visitor's, who could then add "optional".
    visitors_own = proxy == "forward" and "optional" in parse_qs(asked_for.partition("?")[2])
    if request.args.get("optional") == "1" and not visitors_own:
        return "", 200, {"Remote-User": "", "Remote-Email": ""}  # empty, so that a proxy overwrites a forged one
    target = within_shop(asked_for, settings)
    login = f"{settings.base_url}/login" + (f"?next={quote(target, safe='/', encoding='latin-1')}" if target else "")
    return "", 401 if proxy == "nginx" else 302, {"Location": login}


@pages.get("/health")
def health() -> Response:
    with home().db.read() as tx:
        failing = bool(alerts(tx, home().settings))
    return Response("failing\n" if failing else "ok\n", 503 if failing else 200, content_type="text/plain")
