"""Pages for someone who is not signed in: asking for a link, using it, and signing in."""

import re

from flask import Blueprint, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor.accounts import links, passwords, requests, signins
from shopdoor.clock import SECOND
from shopdoor.errors import Problem
from shopdoor.outbox.intents import Request
from shopdoor.outbox.purposes import Purpose
from shopdoor.web import context, cookies
from shopdoor.web.context import home
from shopdoor.web.forms import AddressForm, Form, NewPasswordForm, SignInForm

pages = Blueprint("visitor", __name__)


@pages.route("/signup", methods=["GET", "POST"], endpoint="signup")
@pages.route("/forgot-password", methods=["GET", "POST"], endpoint="forgot_password")
def ask_for_link() -> ResponseReturnValue:
    page = request.path.removeprefix("/")
    form = AddressForm(email=context.recall_asked()[1] if "correct" in request.args else request.args.get("email", ""))
    if request.method != "POST":
        context.remember_arrival()
    if not form.validate_on_submit():
        return render_template(f"{page}.html", form=form)
    with home().db.write() as tx:
        requests.request_link(tx, home(), form.email.address, context.client(), Request(), signup=page == "signup")
    context.remember_asked(page, form.email.text.strip())
    return redirect(url_for(".check_mail"))


@pages.get("/check-mail")
def check_mail() -> str:
    page, email = context.recall_asked()
    return render_template("check-mail.html", page=page, email=email)


@pages.route("/link", methods=["GET", "POST"])
def link() -> ResponseReturnValue:
    # Mail programs and trackers add to a link, sometimes with a second "?" or a stray "&amp;".
    in_query = re.search(rb"(?:^|[&;?])t=([A-Za-z0-9]*)", request.query_string)
    token = request.form.get("t") or (in_query[1].decode() if in_query else "")
    posted = request.method == "POST"
    intent, account = links.admit_post(home(), token, context.client()) if posted else links.open_link(home(), token)
    if intent.purpose is Purpose.ADDRESS_CHANGE:
        button = Form()
        if not button.validate_on_submit():
            return render_template("link-move.html", form=button, token=token)
        links.use_for_address_change(home(), token)
        return context.go_back("Your address is changed. Use the new one to sign in.")
    form = NewPasswordForm()
    if form.validate_on_submit() and accept_new_password(form, account.email):
        signin = links.use_for_password(home(), token, passwords.hash_password(form.password.text))
        context.trust_this_browser(account.email)
        if signin:
            return start_signin(context.go_back(), signin)
        flash("Your password is changed. Sign in with the new one.")
        return redirect(url_for("visitor.login"))
    return render_template("link.html", form=form, token=token, purpose=intent.purpose, email=account.email)


@pages.errorhandler(links.DeadLink)
def dead_link(dead: links.DeadLink) -> ResponseReturnValue:
    status = 404 if dead.why == "incomplete" else 410
    return render_template("link-dead.html", why=dead.why, purpose=dead.purpose), status


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method != "POST":
        context.remember_arrival()
    form = SignInForm()
    if form.validate_on_submit():
        if signin := signins.sign_in(home(), "customer", context.guess(form.email.address, form.password.text)):
            context.trust_this_browser(form.email.address)
            return start_signin(context.go_back(), signin)
        form.reject("password", "The address or the password is not right.")
    return render_template("login.html", form=form)


def accept_new_password(form: NewPasswordForm, email: str) -> bool:
    try:
        passwords.check_new_password(form.password.text, home().settings, email)
    except Problem as problem:
        form.reject("password", str(problem))
        return False
    return True


def start_signin(response: Response, token: str) -> Response:
    if earlier := cookies.CUSTOMER.read():
        signins.sign_out(home(), earlier)
    session.pop("asked", None)
    return cookies.CUSTOMER.write(response, token, signins.CUSTOMER_LIFETIME // SECOND)
