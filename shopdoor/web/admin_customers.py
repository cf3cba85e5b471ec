"""Finding a customer, their page, and what an admin may do there."""

from contextlib import suppress

from flask import abort, flash, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor import audit
from shopdoor.accounts import customers, requests
from shopdoor.addresses import clean_address
from shopdoor.database import Tx
from shopdoor.errors import Problem
from shopdoor.monitoring import cards, reports
from shopdoor.web.admin import ID, number, record_search
from shopdoor.web.admin import pages as pages
from shopdoor.web.context import home
from shopdoor.web.forms import AddressForm


@pages.route("/customers", methods=["GET", "POST"])
def search() -> ResponseReturnValue:
    """The text is posted, and then travels sealed, so that Back works and no address reaches a URL or a log."""
    state = state if (state := request.values.get("state", "")) in reports.STATES else ""
    if request.method == "POST":
        text = request.form.get("email", "").replace("\0", "\ufffd").strip()[:300]
        exact = record_search(text) if text else []
        if len(exact) == 1 and text != exact[0].external_id:  # such as 1985, which may be part of another's address
            return _back_to(exact[0].id)
        return redirect(url_for("admin.search", q=home().keys.cookie.seal(f"={text}", b"search").hex(), state=state))
    text = (home().keys.cookie.unseal(request.args.get("q", b"", bytes.fromhex), b"search") or "")[1:]
    with home().db.read() as tx:
        exact = reports.named(tx, home(), text) if text and not number("before") else []
        found = reports.matching(tx, text, state, _behind_figure(tx), number("before"))
        absent = {} if exact else _unknown_address(tx, text)
    accounts = [*exact, *(each for each in found[: reports.PAGE] if each not in exact)]
    older = found[reports.PAGE - 1].id if len(found) > reports.PAGE else None
    return render_template("admin/search.html", accounts=accounts, older=older, text=text, state=state, **absent)


def _behind_figure(tx: Tx) -> list[int] | None:
    if (stage := request.args.get("stage")) not in reports.STAGES:
        return None
    purpose, days = request.args.get("purpose"), number("days") or 30
    people = (each for each in reports.journeys(tx) if each.purpose == purpose and each.days_ago < days)
    return [each.account_id for each in people if stage in ("began", each.stage)]


def _unknown_address(tx: Tx, text: str) -> dict[str, object]:
    """For a whole address with no account: the row that a forgot-password for it has left, if any."""
    with suppress(Problem):
        stranger = customers.by_address(tx, clean_address(text))
        return {"no_account": True, "stranger": stranger, "turned_away_at": reports.last_turned_away(tx)}
    return {}


@pages.get(f"/customers/<{ID}:account_id>")
def customer(account_id: int) -> str:
    with home().db.read() as tx:
        account = customers.by_id(tx, account_id) or abort(404)
        mails = cards.of_account(tx, home(), account_id)
        events = audit.latest(tx, account_id, {*audit.Event} - {audit.Event.searched, audit.Event.viewed}, 10)
        turned_away_at = reports.last_turned_away(tx)
    with home().db.write() as tx:
        audit.record(tx, audit.Event.viewed, account_id, admin_id=g.admin.id)
    return render_template(
        "admin/customer.html",
        account=account,
        cards=mails,
        cut_short=len({card.intent.id for card in mails}) == cards.MOST_INTENTS,
        events=events,
        turned_away_at=turned_away_at,
        kept_days=home().settings.attempt_retention_days,
    )


@pages.post(f"/customers/<{ID}:account_id>/send")
def send_link(account_id: int) -> Response:
    with home().db.write() as tx:
        account = customers.by_id(tx, account_id) or abort(404)
        notice = cards.next_for(tx, home(), requests.send_link(tx, home(), account, g.admin.id))
    return _back_to(account_id, notice)


@pages.route(f"/customers/<{ID}:account_id>/move", methods=["GET", "POST"])
def move(account_id: int) -> ResponseReturnValue:
    form = AddressForm()
    with home().db.read() as tx:
        account = customers.by_id(tx, account_id) or abort(404)
    if form.validate_on_submit():
        try:
            with home().db.write() as tx:
                intent_id = requests.request_recovery(tx, home(), account_id, form.email.address, g.admin.id)
                then = cards.next_for(tx, home(), intent_id)
            return _back_to(account_id, f"The account moves once its link is used. {then}")
        except Problem as problem:
            form.reject("email", str(problem))
    return render_template("admin/move.html", form=form, account=account)


@pages.post(f"/customers/<{ID}:account_id>/<any(end, disable, enable):action>")
def act(account_id: int, action: str) -> Response:
    change, notice = {
        "end": (customers.end_links_and_signins, "All links and sign-ins are ended."),
        "disable": (customers.disable, "The account is disabled."),
        "enable": (customers.enable, "The account is enabled."),
    }[action]
    with home().db.write() as tx:
        change(tx, (customers.by_id(tx, account_id) or abort(404)).id, g.admin.id)
    return _back_to(account_id, notice)


@pages.post(f"/customers/<{ID}:account_id>/erase")
def erase_customer(account_id: int) -> Response:
    customers.erase_by_id(home(), account_id, g.admin.id)
    flash("The account is erased.")
    return redirect(url_for("admin.search"))


def _back_to(account_id: int, notice: str = "") -> Response:
    if notice:
        flash(notice)
    return redirect(url_for("admin.customer", account_id=account_id))
