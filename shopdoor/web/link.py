"""The page that a mailed link opens."""

import re

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor.accounts import links, passwords, requests
from shopdoor.accounts.links import DeadLink, Link
from shopdoor.accounts.rows import Account
from shopdoor.languages import gettext as _
from shopdoor.outbox.rows import Intent, Purpose
from shopdoor.web import context
from shopdoor.web.context import home, signed_in_account
from shopdoor.web.forms import (
    Form,
    NewPasswordForm,
    PasswordForm,
    end_signin,
    repeats_password,
    sign_in,
    sign_in_again,
    start_signin,
)


def page() -> ResponseReturnValue:
    # Mail programs and trackers add to a link, sometimes with a second "?" or a stray "&amp;".
    in_query = re.search(rb"(?:^|[&;?])t=([A-Za-z0-9]*)", request.query_string)
    token = request.form.get("t") or (in_query[1].decode() if in_query else "")
    try:
        if request.method == "POST":
            link = links.admit_post(home(), token, context.client())
        else:
            link = links.open_link(home(), token)
            context.prefer_language(link.intent.language)
        context.remember_return_address(context.return_address() or link.return_to)
        return (_confirm_address if link.intent.purpose is Purpose.ADDRESS_CHANGE else _set_password)(link, token)
    except DeadLink as dead:
        return _dead(dead)


def _set_password(link: Link, token: str) -> ResponseReturnValue:
    form, purpose = NewPasswordForm(), link.intent.purpose
    if not (form.validate_on_submit() and form.accepts_password(link.email)):
        return render_template("link.html", form=form, token=token, purpose=purpose, email=link.email)
    signin = links.use_for_password(home(), token, passwords.hash_password(form.password.text), context.language())
    context.trust_this_browser(link.email)
    return _done(purpose, signin)


def _confirm_address(link: Link, token: str) -> ResponseReturnValue:
    """The link may have gone to a stranger, who can cancel the change and learns nothing of the account."""
    if "cancel" in request.form and Form().validate_on_submit():
        with home().db.write() as tx:
            requests.cancel_address_change(tx, link.account.id)
        return cancelled()
    signed_in, signin = _is_signed_in(link.account), None
    form = Form() if signed_in else PasswordForm()
    if form.validate_on_submit():
        if signed_in or (signin := sign_in(link.account.email, form.password.text)):
            links.use_for_address_change(home(), token, context.language())
            if signin:
                context.trust_this_browser(link.email)
            return _done(link.intent.purpose, signin)
        with home().db.read() as tx:
            links.live_link(tx, home(), token)  # the first half of a double tap may have changed the address meanwhile
        form.reject("password", _("That is not your current password."))
    template = "link-move.html" if signed_in else "link-move-password.html"
    return render_template(template, form=form, token=token, email=link.email)


def _is_signed_in(account: Account) -> bool:
    customer = signed_in_account()
    return customer is not None and customer.id == account.id


def _done(purpose: Purpose, signin: str | None) -> Response:
    links.refund_post(home(), context.client())
    if purpose is Purpose.RESET:
        end_signin()  # perhaps of another account, which would be led past the sign-in page
        context.forget_asked()
        context.notify(_("Your password is changed. Sign in with the new one."))
        return redirect(url_for("visitor.login"))
    moved = purpose is Purpose.ADDRESS_CHANGE
    response = context.go_back(_("Your address is changed. Use the new one to sign in.") if moved else "")
    return start_signin(response, signin) if signin else response


def cancelled() -> Response:
    context.forget_asked()
    context.notify(_("The change of address is cancelled."))
    return redirect(url_for("account.index"))


def _second_tap(intent: Intent) -> Response | None:
    """A used link grants nothing: the browser must have the account's sign-in or password."""
    if "cancel" in request.form:
        with home().db.read() as tx:
            is_pending = requests.pending_address(tx, home(), intent.account_id or 0)
        return cancelled() if intent.state == "revoked" and not is_pending else None
    account = links.just_used_by(home(), intent)
    if account is None:
        return None
    if intent.purpose is Purpose.ADDRESS_CHANGE and _is_signed_in(account):
        return _done(intent.purpose, None)
    if intent.purpose is Purpose.RESET:  # which signs nobody in
        return _done(intent.purpose, None) if repeats_password(account) else None
    signin = sign_in_again(account)
    return _done(intent.purpose, signin) if signin else None


def _dead(dead: DeadLink) -> ResponseReturnValue:
    if dead.intent is None:
        return render_template("link-dead.html", why=dead.why, purpose=""), 404
    if request.method != "POST":
        context.prefer_language(dead.intent.language)
    elif repeated := _second_tap(dead.intent):
        return repeated
    return render_template("link-dead.html", why=dead.why, purpose=dead.intent.purpose), 410
