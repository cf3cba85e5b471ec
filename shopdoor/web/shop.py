"""What the shop and its monitor ask: who is signed in, and is all well. Nothing here writes."""

from typing import NamedTuple
from urllib.parse import parse_qs, quote

from flask import Blueprint, Response, request
from flask.typing import ResponseReturnValue

from shopdoor.accounts import signins
from shopdoor.accounts.rows import Account
from shopdoor.monitoring.alerts import alerts
from shopdoor.monitoring.status import current_status
from shopdoor.web import cookies
from shopdoor.web.context import home, within_shop

pages = Blueprint("shop", __name__)
_ANY_METHOD = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


class Customer(NamedTuple):
    id: str  # never changes, and is never reused
    email: str
    email_verified: bool
    external_id: str | None  # from an import


def signed_in_account() -> Account | None:
    token = cookies.CUSTOMER.read()
    if not token:
        return None
    with home().db.read() as tx:
        return signins.customer_for(tx, home().keys, token)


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
        failing = bool(alerts(tx, current_status(tx, home().settings)))
    return Response("failing\n" if failing else "ok\n", 503 if failing else 200, content_type="text/plain")
