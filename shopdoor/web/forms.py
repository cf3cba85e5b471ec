"""The forms, and their errors in a visitor's words."""

from contextlib import suppress
from typing import Any

from flask import request
from flask_wtf import FlaskForm
from flask_wtf.csrf import validate_csrf
from werkzeug import Response
from wtforms import Field, StringField, ValidationError
from wtforms.csrf.core import CSRF

from shopdoor.accounts import limits, passwords, signins
from shopdoor.accounts.rows import Account
from shopdoor.addresses import clean_address, unwrap
from shopdoor.clock import SECOND
from shopdoor.errors import Problem
from shopdoor.languages import gettext as _
from shopdoor.web import context
from shopdoor.web.context import home


class _CheckOnly(CSRF):
    """Flask-WTF's check. Its own class also signs a token for every form, where the templates call csrf_token()."""

    def generate_csrf_token(self, csrf_token_field: Field) -> str:
        return ""

    def validate_csrf_token(self, form: Any, field: Field) -> None:
        validate_csrf(field.data)


class Form(FlaskForm):  # type: ignore[misc]
    """On its own, a button with a CSRF token."""

    class Meta:
        csrf_class = _CheckOnly

    def __init__(self, **values: str) -> None:
        # Flask-WTF would also take JSON and uploads, whose values need not be text.
        super().__init__(request.form if request.method == "POST" else None, **values)

    def problems(self) -> dict[str, str]:
        stale = _("This page was open too long, or cookies are off. Check the form and send it again.")
        return {name: stale if name == "csrf_token" else errors[0] for name, errors in self.errors.items()}

    def reject(self, field: str, message: str) -> None:
        self[field].errors = [message]


class TextField(StringField):
    @property
    def text(self) -> str:
        return self.data or ""


class AddressField(TextField):
    """`text` stays as typed, to be shown again; `address` is the clean form."""

    address = ""

    def pre_validate(self, form: Any) -> None:
        try:
            self.address = clean_address(unwrap(self.text))
        except Problem as problem:
            raise ValidationError(str(problem)) from None


def _given(form: Form, field: Field) -> None:
    if not field.data:
        raise ValidationError(_("Enter your password."))


class AddressForm(Form):
    email = AddressField()


class LinkRequestForm(AddressForm):
    topic = TextField()  # hidden from people, so only a bot fills it in
    resend = TextField()


class PasswordForm(Form):
    password = TextField(validators=[_given])


class SignInForm(AddressForm, PasswordForm):
    pass


class NewPasswordForm(Form):
    """The view applies the rules, once the post has been counted against the client's limit."""

    password = TextField()

    def accepts_password(self, email: str) -> bool:
        try:
            passwords.check_new_password(self.password.text, home().settings, email)
        except Problem as problem:
            self.reject("password", str(problem))
            return False
        return True


class ChangePasswordForm(NewPasswordForm):
    current_password = TextField(validators=[_given])


def sign_in(email: str, password: str) -> str | None:
    if signin := signins.sign_in(home(), context.guess(email, password)):
        context.trust_this_browser(email)
    return signin


def sign_in_again(account: Account) -> str | None:
    """For a double tap, whose first answer the browser threw away. It is an ordinary sign-in, with the same limits."""
    form = PasswordForm()
    with suppress(limits.TooMany):
        return sign_in(account.email, form.password.text) if form.validate_on_submit() else None
    return None


def repeats_password(account: Account) -> bool:
    """Like sign_in_again, but it makes no sign-in."""
    form = PasswordForm()
    with suppress(limits.TooMany):
        guess = form.validate_on_submit() and context.guess(account.email, form.password.text)
        return bool(guess and signins.check_password(home(), "customer", "customer login", guess))
    return False


def end_signin() -> None:
    if earlier := context.CUSTOMER.read():
        signins.sign_out(home(), earlier)


def start_signin(response: Response, token: str) -> Response:
    end_signin()
    return context.CUSTOMER.write(response, token, signins.CUSTOMER_LIFETIME // SECOND)
