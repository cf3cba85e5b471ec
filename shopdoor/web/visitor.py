"""Pages for someone who is not signed in: asking for a link, and signing in."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from shopdoor.accounts import requests
from shopdoor.addresses import suggestion
from shopdoor.languages import gettext as _
from shopdoor.outbox.rows import DAILY, HOURLY
from shopdoor.web import context, link
from shopdoor.web.context import home, signed_in_account
from shopdoor.web.forms import LinkRequestForm, SignInForm, sign_in, start_signin

pages = Blueprint("visitor", __name__)
pages.add_url_rule("/link", "link", link.page, methods=["GET", "POST"])


@pages.before_request
def forget_new_address_once_signed_out() -> None:
    """The sign-in that asked for it may have expired, or been ended from another device."""
    if context.recall_asked()[0] == "change-address" and not signed_in_account():
        context.forget_asked()


@pages.route("/signup", methods=["GET", "POST"], endpoint="signup")
@pages.route("/new-link", methods=["GET", "POST"], endpoint="new_link")
@pages.route("/forgot-password", methods=["GET", "POST"], endpoint="forgot_password")
def ask_for_link() -> ResponseReturnValue:
    """/new-link is a signup in other words, so it mails a link even if the account has been cleared away."""
    page = request.path.removeprefix("/")
    form = LinkRequestForm(email=context.address_to_offer())
    if request.method != "POST":
        context.remember_arrival()
    if not form.validate_on_submit():
        return render_template(f"{page}.html", form=form)
    if not form.topic.text:
        details, signup = context.link_request(resend=bool(form.resend.text)), page != "forgot-password"
        with home().db.write() as tx:
            requests.request_link(tx, home(), form.email.address, context.client(), details, signup=signup)
    context.remember_asked(page, form.email.address)
    return redirect(url_for(".check_mail"))


@pages.get("/check-mail")
def check_mail() -> str:
    page, email = context.recall_asked()
    caps = {"hourly": HOURLY.mails, "daily": DAILY.mails}
    return render_template("check-mail.html", page=page, email=email, suggestion=suggestion(email), caps=caps)


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method != "POST":
        context.remember_arrival()
        if signed_in_account():
            return context.go_back()
    form = SignInForm()
    if form.validate_on_submit():
        if signin := sign_in(form.email.address, form.password.text):
            return start_signin(context.go_back(), signin)
        form.reject("password", _("The address or the password is not right."))
    return render_template("login.html", form=form)
