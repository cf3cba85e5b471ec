"""The one rule for mail addresses. The database compares the result ignoring ASCII case."""

from email_validator import EmailNotValidError, validate_email

from shopdoor.errors import Problem
from shopdoor.languages import gettext as _

MAX_LENGTH = 254


def clean_address(typed: str) -> str:
    """Return the address in pure ASCII, with its domain in IDNA form, so that any transport can send to it."""
    typed = typed.strip()
    if not typed:
        raise Problem(_("Enter an email address."))
    if len(typed) > MAX_LENGTH:
        raise Problem(_("Enter an email address of at most %(num)s characters.", num=MAX_LENGTH))
    if "@" in typed and not typed.rpartition("@")[0].isascii():
        raise Problem(_("Enter an email address with no accents or special letters before the @."))
    try:
        address = validate_email(typed, check_deliverability=False, test_environment=True).ascii_email
    except EmailNotValidError:
        address = None
    # Mail software decodes "=?" in a header, which could turn one address into another.
    if address is None or "=?" in address:
        raise Problem(_("Enter an email address like name@example.com."))
    return address


def readable_address(address: str) -> str:
    """The address as its owner writes it, with an international domain in its own letters."""
    if "xn--" not in address:
        return address
    return validate_email(address, check_deliverability=False, test_environment=True).normalized
