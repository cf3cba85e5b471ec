"""Every failure gets a plain page, and a log line where the cause is ours."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from shopdoor import heartbeats
from shopdoor.accounts.limits import TooMany
from shopdoor.database import DatabaseProblem
from shopdoor.errors import describe
from shopdoor.logs import log
from shopdoor.web.context import home

pages = Blueprint("errors", __name__)


def _page(status: int, headers: dict[str, str] | None = None, **values: object) -> ResponseReturnValue:
    if request.blueprint == "shop":
        return "failing\n", status, {"Content-Type": "text/plain"}
    return render_template("error.html", status=status, **values), status, headers or {}


def _alert_the_owner() -> None:
    if request.endpoint != "shop.health" and not request.path.startswith("/admin/"):
        heartbeats.note(home().path, "form_failed", home().db.clock())


@pages.app_errorhandler(HTTPException)
def refused(error: HTTPException) -> ResponseReturnValue:
    return _page(error.code or 400, dict(error.get_headers()))


@pages.app_errorhandler(TooMany)
def too_many(error: TooMany) -> ResponseReturnValue:
    return _page(429, {"Retry-After": str(error.seconds)}, minutes=-(-error.seconds // 60))


@pages.app_errorhandler(DatabaseProblem)
def unavailable(error: DatabaseProblem) -> ResponseReturnValue:
    log.error("database_unavailable page=%s %s", request.endpoint, error)
    _alert_the_owner()
    return _page(503, {"Retry-After": "30"})


@pages.app_errorhandler(Exception)
def crashed(error: Exception) -> ResponseReturnValue:
    log.error("page_failed page=%s %s", request.endpoint, describe(error))
    _alert_the_owner()
    return _page(500)
