"""Trying a customer's password and giving a browser its sign-in, for the pages that do either."""

from contextlib import suppress

from werkzeug import Response

from shopdoor.accounts import limits, signins
from shopdoor.accounts.rows import Account
from shopdoor.clock import SECOND
from shopdoor.web import context, cookies
from shopdoor.web.context import home
from shopdoor.web.forms import PasswordForm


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
    if earlier := cookies.CUSTOMER.read():
        signins.sign_out(home(), earlier)


def start_signin(response: Response, token: str) -> Response:
    end_signin()
    return cookies.CUSTOMER.write(response, token, signins.CUSTOMER_LIFETIME // SECOND)
