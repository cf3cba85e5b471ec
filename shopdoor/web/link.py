"""The page that a mailed link opens."""

import re

from flask import g, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from shopdoor.accounts import links, passwords, requests
from shopdoor.accounts.links import EVENT_OF_USE, DeadLink, Link
from shopdoor.addresses import readable_address
from shopdoor.audit import Event
from shopdoor.languages import gettext as _
from shopdoor.outbox.rows import Purpose
from shopdoor.web import context
from shopdoor.web.context import home, signed_in_account
from shopdoor.web.forms import Form, NewPasswordForm, PasswordForm, finish, finish_again, sign_in, start_signin


def page() -> ResponseReturnValue:
    # Mail programs and trackers add to a link, sometimes with a second "?" or a stray "&amp;".
    in_query = re.search(rb"(?:^|[&;?])t=([A-Za-z0-9]*)", request.query_string)
    token = request.form.get("t") or (in_query[1].decode() if in_query else "")
    try:
        link = links.open_link(home(), token)
        if request.method != "POST":
            context.prefer_language(link.intent.language)
        g.next = g.next or _return_address(link)
        return (_confirm_address if link.intent.purpose is Purpose.ADDRESS_CHANGE else _set_password)(link, token)
    except DeadLink as dead:
        return _dead(dead)


def _return_address(link: Link) -> str:
    """Another browser has another basket, so there the account page first says where the customer's is."""
    began = context.within_shop(link.return_to)
    if context.recall_asked()[1].lower() == readable_address(link.email).lower():
        return context.within_shop(session.get("asked_from") or began or session.get("next"))
    if began and link.intent.purpose is not Purpose.ADDRESS_CHANGE:
        return url_for("account.index", next=began, elsewhere=1)
    return began


def _set_password(link: Link, token: str) -> ResponseReturnValue:
    form, purpose = NewPasswordForm(), link.intent.purpose
    if not (form.validate_on_submit() and form.accepts_password(link.email)):
        pending = context.pending_address(link.account)
        return render_template("link.html", form=form, token=token, purpose=purpose, email=link.email, pending=pending)
    password_hash = passwords.hash_password(form.password.text)
    start_signin(links.use_for_password(home(), token, password_hash, g.language), link.email)
    return finish(EVENT_OF_USE.get(purpose, Event.moved))


def _confirm_address(link: Link, token: str) -> ResponseReturnValue:
    """The link may have gone to a stranger, who can cancel the change and learns nothing of the account."""
    if "cancel" in request.form and Form().validate_on_submit():
        with home().db.write() as tx:
            requests.cancel_address_change(tx, link.account.id)
        return finish(Event.move_cancelled)
    signed_in = (customer := signed_in_account()) and customer.id == link.account.id
    form = Form() if signed_in else PasswordForm()
    if form.validate_on_submit():
        if signed_in or sign_in(link.account.email, form.password.text):
            links.use_for_address_change(home(), token, g.language)
            context.trust_this_browser(link.email)
            return finish(Event.moved)
        links.open_link(home(), token)  # the first half of a double click may have changed the address meanwhile
        form.reject("password", _("That is not your current password."))
    template = "link-move.html" if signed_in else "link-move-password.html"
    return render_template(template, form=form, token=token, email=link.email)


def _dead(dead: DeadLink) -> ResponseReturnValue:
    if (intent := dead.intent) is None:
        return render_template("link-dead.html", why=dead.why, purpose=""), 404
    event = Event.move_cancelled if "cancel" in request.form else EVENT_OF_USE.get(intent.purpose, Event.moved)
    if request.method != "POST":
        context.prefer_language(intent.language)
    elif (dead.why == "used" or "cancel" in request.form) and (again := finish_again(event, intent.account_id)):
        return again
    return render_template("link-dead.html", why=dead.why, purpose=intent.purpose), 410
