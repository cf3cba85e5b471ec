"""The admin's pages. Every action and search is audited, and no page shows a link."""

from datetime import date, timedelta

from flask import Blueprint, abort, flash, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor import audit
from shopdoor.accounts import customers, requests, signins
from shopdoor.data.erasing import erase
from shopdoor.monitoring import alerts, explanations, reports
from shopdoor.monitoring.status import current_status
from shopdoor.monitoring.timeline import timeline
from shopdoor.monitoring.wording import Times
from shopdoor.outbox import counts, decisions
from shopdoor.web import context, cookies
from shopdoor.web.context import home
from shopdoor.web.forms import AddressForm, Form, SignInForm

pages = Blueprint("admin", __name__, url_prefix="/admin")
_ID = "int(max=9000000000000000000)"


@pages.before_request
def require_admin() -> Response | None:
    if request.endpoint == "admin.login":
        return None
    with home().db.read() as tx:
        g.admin = signins.admin_for(tx, home().keys, cookies.ADMIN.read())
    if g.admin is None:
        return redirect(url_for("admin.login"))
    if request.method == "POST" and request.endpoint != "admin.search" and not Form().validate():
        flash("That page was open too long, so nothing was done. Try again.")
        return redirect(url_for("admin.overview"))
    return None


@pages.context_processor
def wording() -> dict[str, object]:
    return {"when": Times(home().db.clock(), home().settings.zone)}


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    form = SignInForm()
    if form.validate_on_submit():
        if signin := signins.sign_in(home(), "admin", context.guess(form.email.address, form.password.text, "admin")):
            context.trust_this_browser(form.email.address, "admin")
            if earlier := cookies.ADMIN.read():
                signins.sign_out(home(), earlier)
            return cookies.ADMIN.write(redirect(url_for("admin.overview")), signin)
        form.reject("password", "The address or the password is not right.")
    return render_template("admin/login.html", form=form)


@pages.post("/logout")
def logout() -> Response:
    signins.sign_out(home(), cookies.ADMIN.read())
    return cookies.ADMIN.delete(redirect(url_for("admin.login")))


@pages.get("/")
def overview() -> str:
    settings = home().settings
    with home().db.read() as tx:
        status = current_status(tx, settings)
        return render_template(
            "admin/overview.html",
            flow=status,
            alerts=alerts.alerts(tx, status),
            counts=counts.totals(tx, status.outstanding),
            days=reports.recent_days(tx, settings.zone),
            kept_days=settings.attempt_retention_days,
        )


@pages.get("/unknown")
def unknown() -> str:
    page = _number("page") or 1
    with home().db.read() as tx:
        unknowns, more = reports.unknown_attempts(tx, home().settings, page)
    return render_template("admin/unknown.html", unknowns=unknowns, page=page, more=more)


@pages.post(f"/unknown/<{_ID}:attempt_id>/<any(resubmit, dismiss):decision>")
def decide(attempt_id: int, decision: str) -> Response:
    with home().db.write() as tx:
        decided = decisions.decide(tx, attempt_id, g.admin.id, send_again=decision == "resubmit")
    done = {"resubmit": "It will be sent again.", "dismiss": "Dismissed. Only the customer's request sends another."}
    flash(done[decision] if decided else "That attempt is settled already.")
    return redirect(url_for("admin.unknown"))


@pages.route("/customers", methods=["GET", "POST"])
def search() -> ResponseReturnValue:
    """By POST, so that the address stays out of URLs and logs."""
    form = AddressForm()
    if not form.validate_on_submit():
        return render_template("admin/search.html", form=form)
    with home().db.write() as tx:
        account = customers.by_address(tx, form.email.address)
        found = account if account and account.state != "stranger" else None
        audit.record(tx, audit.Event.searched, found.id if found else None, admin_id=g.admin.id)
        if found:
            return redirect(url_for("admin.customer", account_id=found.id))
        summary = explanations.summary(tx, home().settings, account)
    return render_template("admin/search.html", form=form, summary=summary)


@pages.get(f"/customers/<{_ID}:account_id>")
def customer(account_id: int) -> str:
    with home().db.read() as tx:
        account = customers.by_id(tx, account_id) or abort(404)
        summary, entries = explanations.summary(tx, home().settings, account), timeline(tx, account_id)
    with home().db.write() as tx:
        audit.record(tx, audit.Event.viewed, account_id, admin_id=g.admin.id)
    return render_template("admin/customer.html", account=account, summary=summary, timeline=entries)


@pages.post(f"/customers/<{_ID}:account_id>/<any(send, end, disable, enable):action>")
def act(account_id: int, action: str) -> Response:
    changes = {
        "end": (customers.end_links_and_signins, "All links and sign-ins are ended."),
        "disable": (customers.disable, "The account is disabled."),
        "enable": (customers.enable, "The account is enabled."),
    }
    with home().db.write() as tx:
        account = customers.by_id(tx, account_id) or abort(404)
        if action == "send":
            requests.send_link(tx, home(), account, g.admin.id)
            notice = "A link is asked for."
        else:
            change, notice = changes[action]
            change(tx, account_id, g.admin.id)
    flash(notice)
    return redirect(url_for("admin.customer", account_id=account_id))


@pages.post(f"/customers/<{_ID}:account_id>/erase")
def erase_customer(account_id: int) -> Response:
    erase(home(), account_id, g.admin.id)
    flash("The account is erased.")
    return redirect(url_for("admin.search"))


@pages.get("/audit")
def audit_trail() -> str:
    until = request.args.get("until", type=date.fromisoformat)
    if until and not 1970 < until.year < 9999:
        until = None
    event, account_id, admins = request.args.get("event", ""), _number("account"), request.args.get("admins")
    filters = {"event": event, "account": account_id, "admins": admins, "until": until}
    with home().db.read() as tx:
        rows, older = reports.audit_page(
            tx,
            event=event,
            account_id=account_id,
            admins_only=bool(admins),
            until=reports.start_of(until + timedelta(1), home().settings.zone) if until else None,
            before_id=_number("before"),
        )
    return render_template("admin/audit.html", rows=rows, older=older, filters=filters, events=audit.Event)


def _number(name: str) -> int | None:
    number = request.args.get(name, type=int)
    return number if number and 0 < number < 10**15 else None
