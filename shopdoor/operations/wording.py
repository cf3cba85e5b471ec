"""Shopdoor's categories in an owner's words."""

from datetime import tzinfo
from typing import NamedTuple

from shopdoor.clock import local
from shopdoor.sending.transports.contract import Reason


class Cause(NamedTuple):
    what: str  # a clause, with no full stop
    remedy: str = "If it lasts, look at your provider's status page or ask them."


_TLS_MODE = "Match SMTP_SECURITY to the port: tls for 465, starttls for 587."
CAUSES: dict[str, Cause] = {
    Reason.DNS: Cause("the mail server's name cannot be found", "Check the spelling of SMTP_HOST or API_URL."),
    Reason.REFUSED: Cause(
        "the connection was refused (the mail server is down, or the port is wrong or blocked)",
        "Check SMTP_HOST and SMTP_PORT, and that the mail server is running.",
    ),
    Reason.BLOCKED: Cause(
        "the port does not answer, so it is probably blocked",
        "Many VM hosts block ports 25, 465 and 587. Ask yours to open it, or use the resend or postmark transport.",
    ),
    Reason.SILENT: Cause("the mail server says nothing, as when the port expects TLS from the start", _TLS_MODE),
    Reason.GREETING: Cause("the mail server turned the connection away", "Check SMTP_HOST and SMTP_PORT."),
    Reason.TLS: Cause("the port does not speak TLS from the start, or the TLS handshake failed", _TLS_MODE),
    Reason.NO_STARTTLS: Cause("the mail server does not offer STARTTLS, and Shopdoor never goes on without", _TLS_MODE),
    Reason.CERTIFICATE: Cause(
        "the mail server's certificate is expired, untrusted or for another name",
        "Set SMTP_HOST to the name on the certificate, as your provider gives it, and check this machine's date.",
    ),
    Reason.LOGIN: Cause(
        "the login was refused: the password or key is wrong or missing",
        "Check SMTP_USER and SMTP_PASSWORD, or API_KEY.",
    ),
    Reason.SENDER: Cause(
        "the shop's sender address was refused",
        "Set MAIL_FROM to an address that your provider has verified.",
    ),
    Reason.QUOTA: Cause(
        "the provider's quota is used up, or sending is barred", "Look at your plan with the provider."
    ),
    Reason.POLICY: Cause(
        "the mail server's rules refuse this sender, relaying or this mail",
        "Check that your provider has verified MAIL_FROM, and that SMTP_USER may send through it.",
    ),
    Reason.RATE: Cause("the provider asked us to slow down"),
    Reason.BUSY: Cause("the mail server asked us to try later"),
    Reason.CUT: Cause("the connection broke before the mail was handed over"),
    Reason.LATE: Cause("the sender ran out of time before the mail was handed over"),
    Reason.RECIPIENT: Cause("the address does not exist or cannot take mail", "Check the spelling of the address."),
    Reason.CONFLICT: Cause("the provider already has an earlier version of this mail"),
    Reason.TIMEOUT: Cause("the answer did not come in time"),
    Reason.DROPPED: Cause("the connection dropped before the answer"),
    Reason.GARBLED: Cause("the answer made no sense"),
    Reason.ERROR: Cause("the provider, or the sender itself, reported an error"),
    Reason.CRASH: Cause("the sender stopped before it had noted the answer"),
    Reason.LOG: Cause(
        "the Postfix log cannot be read",
        "Check POSTFIX_LOG, and that Shopdoor's user may read it and its rotated copy (on Debian, group adm).",
    ),
}

PURPOSES = {
    "verify": "Signup confirmation",
    "reset": "Password reset",
    "move": "New address confirmation",
    "password_notice": "Notice of a changed password",
    "move_notice": "Notice of a changed address",
}

RESOLUTIONS = {
    "link_used": "The link was used, so the mail arrived",
    "link_opened": "The link was opened, so the mail arrived",
    "found": "The mail server turned out to have taken it",
    "expired": "The link expired or ended first, so it was not sent again",
    "absent": "It turned out not to have been taken",
    "replayed": "The provider confirmed it when asked again, with no second copy",
    "resubmitted": "Nothing showed that it arrived, so we chose to try again",
    "dismissed": "Dismissed by an admin",
}


class Times(NamedTuple):
    """Spells a moment for someone reading now: the date only if it is not today."""

    now: int
    zone: tzinfo | None

    def __call__(self, at: int, seconds: bool = False) -> str:
        moment = local(at, self.zone)
        time = f"{moment:%H:%M:%S}" if seconds else f"{moment:%H:%M}"
        today = local(self.now, self.zone)
        if moment.date() == today.date():
            return time
        return f"{time} on {moment.day} {moment:%b}" + (f" {moment.year}" if moment.year != today.year else "")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
