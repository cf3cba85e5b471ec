"""Signing in and out, and the second factor."""

from flask import flash, g, redirect, render_template, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from shopdoor.accounts import admins, second_factor, signins
from shopdoor.errors import Problem
from shopdoor.web import context, cookies
from shopdoor.web.admin.blueprint import pages
from shopdoor.web.context import home
from shopdoor.web.forms import PasswordForm, SignInForm, TextField


class AdminSignInForm(SignInForm):
    code = TextField()


class EnrolForm(PasswordForm):
    code, secret = TextField(), TextField()


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    form = AdminSignInForm()
    if form.validate_on_submit():
        guess = context.guess(form.email.address, form.password.text, "admin")
        if signin := admins.sign_in(home(), guess, form.code.text):
            context.trust_this_browser(form.email.address, "admin")
            if earlier := cookies.ADMIN.read():
                signins.sign_out(home(), earlier)
            return cookies.ADMIN.write(redirect(session.pop("wanted", url_for("admin.overview"))), signin)
        form.reject("password", "The address, the password or the code is not right.")
    return render_template("admin/login.html", form=form)


@pages.post("/logout")
def logout() -> Response:
    signins.sign_out(home(), cookies.ADMIN.read())
    return cookies.ADMIN.delete(redirect(url_for("admin.login")))


@pages.route("/second-factor", methods=["GET", "POST"])
def enrol() -> ResponseReturnValue:
    import segno  # most workers never draw a QR code

    with home().db.read() as tx:
        if second_factor.is_on(tx, home().keys, g.admin.id):
            return render_template("admin/second-factor.html")
    form = EnrolForm()
    secret = second_factor.proposed_secret(form.secret.text)
    if form.validate_on_submit() and (signin := _turn_on(form, secret)):
        flash("Your second factor is on, and your other browsers are signed out.")
        return cookies.ADMIN.write(redirect(url_for("admin.enrol")), signin)
    uri = second_factor.provisioning_uri(secret, g.admin.email, home().settings.shop_name)
    qr_code = segno.make(uri).svg_inline(omitsize=True, light="#fff")
    return render_template("admin/second-factor.html", form=form, secret=secret, qr_code=qr_code)


def _turn_on(form: EnrolForm, secret: str) -> str | None:
    guess = context.guess(g.admin.email, form.password.text, "admin")
    if not signins.check_password(home(), "admin", "second factor", guess):
        form.reject("password", "That is not your password.")
        return None
    try:
        with home().db.write() as tx:
            return admins.turn_on_second_factor(tx, home(), cookies.ADMIN.read(), secret, form.code.text)
    except Problem as problem:
        form.reject("code", str(problem))
        return None
