"""Pages for someone who is not signed in: asking for a link, using it, and signing in."""

import re

from flask import Blueprint, flash, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor.accounts import links, passwords, requests, signins
from shopdoor.clock import SECOND
from shopdoor.errors import Problem
from shopdoor.web import context, cookies
from shopdoor.web.context import home
from shopdoor.web.forms import AddressForm, Form, NewPasswordForm, SignInForm
from shopdoor.web.pages import blank_form, see

pages = Blueprint("visitor", __name__)


@pages.route("/signup", methods=["GET", "POST"])
def signup() -> ResponseReturnValue:
    return _ask_for_link("signup")


@pages.route("/forgot-password", methods=["GET", "POST"])
def forgot_password() -> ResponseReturnValue:
    return _ask_for_link("forgot-password")


def _ask_for_link(page: str) -> ResponseReturnValue:
    if request.method != "POST":
        context.remember_return_address()
        if "correct" not in request.args:
            return blank_form(f"{page}.html", AddressForm)
        return render_template(f"{page}.html", form=AddressForm(email=cookies.recall_asked(home())[1]))
    form = AddressForm()
    if not form.validate():
        return render_template(f"{page}.html", form=form)
    requests.request_link(home(), form.email.address, context.client(), signup=page == "signup")
    return cookies.remember_asked(home(), see("/check-mail"), page, form.email.text.strip())


@pages.get("/check-mail")
def check_mail() -> str:
    page, email = cookies.recall_asked(home())
    return render_template("check-mail.html", page=page, email=email)


@pages.route("/link", methods=["GET", "POST"])
def link() -> ResponseReturnValue:
    # Mail programs and trackers add to a link, sometimes with a second "?" or a stray "&amp;".
    in_query = re.search(rb"(?:^|[&;?])t=([A-Za-z0-9]*)", request.query_string)
    token = request.form.get("t") or (in_query[1].decode() if in_query else "")
    posted = request.method == "POST"
    intent = links.admit_post(home(), token, context.client()) if posted else links.open_link(home(), token)
    if intent.purpose == "move":
        button = Form()
        if not button.validate_on_submit():
            return render_template("link-move.html", form=button, token=token)
        links.use_for_move(home(), token)
        flash("Your address is changed. Use the new one to sign in.")
        return see("/")
    form = NewPasswordForm()
    if form.validate_on_submit() and accept_new_password(form, intent.email):
        signin = links.use_for_password(home(), token, passwords.hash_password(form.password.text))
        context.become_familiar(intent.email)
        if signin:
            return start_signin(redirect(context.take_return_address()), signin)
        flash("Your password is changed. Sign in with the new one.")
        return see("/login")
    return render_template("link.html", form=form, token=token, purpose=intent.purpose, email=intent.email)


@pages.errorhandler(links.DeadLink)
def dead_link(dead: links.DeadLink) -> ResponseReturnValue:
    status = 404 if dead.why == "incomplete" else 410
    return render_template("link-dead.html", why=dead.why, purpose=dead.purpose), status


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method != "POST":
        context.remember_return_address()
        return blank_form("login.html", SignInForm)
    form = SignInForm()
    if form.validate():
        if signin := signins.sign_in_customer(home(), context.guess(form.email.address, form.password.text)):
            context.become_familiar(form.email.address)
            return start_signin(redirect(context.take_return_address()), signin)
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
    settings = home().settings
    if earlier := cookies.CUSTOMER.read(settings):
        signins.sign_out(home(), earlier)
    cookies.CUSTOMER.write(settings, response, token, signins.CUSTOMER_LIFETIME // SECOND)
    return cookies.ASKED.delete(settings, response) if cookies.ASKED.read(settings) else response
