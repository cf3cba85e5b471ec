"""The pages about the whole shop: the overview, the unknown mail and the audit trail."""

from datetime import date, timedelta

from flask import abort, flash, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor import audit
from shopdoor.accounts import second_factor
from shopdoor.monitoring import alerts, cards, directory, reports
from shopdoor.monitoring.outlook import Outlook
from shopdoor.monitoring.status import current_status
from shopdoor.outbox import counts, decisions, intents
from shopdoor.outbox.history import load_history
from shopdoor.web.admin.blueprint import ID, number, pages
from shopdoor.web.context import home


@pages.get("/")
def overview() -> str:
    settings = home().settings
    with home().db.read() as tx:
        status = current_status(tx, settings)
        return render_template(
            "admin/overview.html",
            headcount=directory.headcount(tx),
            second_factor_lost=second_factor.was_lost(tx, home().keys, g.admin.id),
            flow=status,
            alerts=alerts.alerts(tx, status),
            counts=counts.totals(tx, status.outstanding),
            days=reports.recent_days(tx, settings.zone),
            kept_days=settings.attempt_retention_days,
        )


@pages.get("/unknown")
def unknown() -> str:
    page = number("page") or 1
    with home().db.read() as tx:
        mails, more = cards.of_unknowns(tx, home(), reports.PAGE, reports.PAGE * (page - 1))
    return render_template("admin/unknown.html", cards=mails, page=page, more=more)


@pages.post(f"/unknown/<{ID}:attempt_id>/<any(resubmit, dismiss):decision>")
def decide(attempt_id: int, decision: str) -> Response:
    with home().db.write() as tx:
        decided = decisions.decide(tx, attempt_id, g.admin.id, send_again=decision == "resubmit")
        intent = intents.by_attempt(tx, attempt_id) or abort(404)
        then = Outlook(tx, home().settings).of(load_history(tx, intent))
    done = "Dismissed." if decision == "dismiss" else "You chose to send it again."
    flash(f"{done if decided else 'Nothing was left to decide.'} {then}")
    if request.args.get("back") == "customer" and intent.account_id:
        return redirect(url_for("admin.customer", account_id=intent.account_id))
    return redirect(url_for("admin.unknown"))


@pages.route("/audit", methods=["GET", "POST"])
def audit_trail() -> ResponseReturnValue:
    """The form is posted, and the customer turned into an account number, so that no address reaches a URL."""
    filters = {name: request.values.get(name, "").strip() for name in ("event", "account", "until", "admins")}
    account_id = number("account") or _account_named(request.form.get("account", "").strip())
    until = request.values.get("until", type=date.fromisoformat)
    problem, rows, older = None, list[audit.Entry](), False
    if filters["account"] and not account_id:
        problem = "No one customer has that whole address or id. For one who was erased, enter the account number."
    elif filters["until"] and not (until and 1970 < until.year < 9999):
        problem = "Enter a date like 2030-03-05."
    elif request.method == "POST":
        chosen = {name: value for name, value in (filters | {"account": account_id}).items() if value}
        return redirect(url_for("admin.audit_trail", **chosen))  # type: ignore[arg-type]
    else:
        end = reports.start_of(until + timedelta(1), home().settings.zone) if until else None
        with home().db.read() as tx:
            rows, older = reports.audit_page(
                tx,
                event=filters["event"],
                account_id=account_id,
                admins_only=bool(filters["admins"]),
                until=end,
                before_id=number("before"),
            )
    values = {"rows": rows, "older": older, "filters": filters, "problem": problem}
    return render_template("admin/audit.html", **values)


def _account_named(text: str) -> int | None:
    if not text:
        return None
    with home().db.write() as tx:
        found = directory.exactly(tx, text)
        account_id = found[0].id if len(found) == 1 else None
        audit.record(tx, audit.Event.searched, account_id, admin_id=g.admin.id)
    return account_id
