"""A mail as the bytes of an Internet message. The same mail gives the same bytes."""

from email.header import Header
from email.mime.image import MIMEImage
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import format_datetime, formataddr

from shopdoor.transports.contract import Mail

_LONGEST_LINE = 998  # RFC 5322
_POLICY = compat32.clone(linesep="\r\n", max_line_length=76)  # RFC 2047 allows no more on a line with encoded words


def serialise(mail: Mail) -> bytes:
    long_lines = max(map(len, mail.text.splitlines())) > _LONGEST_LINE
    parts = [MIMEText(mail.text, "plain", "utf-8" if long_lines else None), _html_part(mail)]  # utf-8 means base64
    message = MIMEMultipart("alternative", f"={mail.key}", parts)
    message["From"] = _sender(mail)  # type: ignore[assignment]
    message["To"] = mail.recipient
    if mail.reply_to:
        message["Reply-To"] = mail.reply_to
    message["Subject"] = Header(mail.subject, _charset(mail.subject), header_name="Subject")  # type: ignore[assignment]
    message["Date"] = format_datetime(mail.date)
    for name, value in mail.headers.items():
        message[name] = value
    message["X-PM-KeepID"] = "true"  # or Postmark replaces the Message-ID
    return message.as_bytes(policy=_POLICY)


def _charset(text: str) -> str:
    """Encoded words can be folded anywhere, where plain text needs a space. They also keep a literal "=?" as it is."""
    plain = text.isascii() and "=?" not in text and all(len(word) < 60 for word in text.split())
    return "us-ascii" if plain else "utf-8"


def _sender(mail: Mail) -> Header | str:
    if _charset(mail.sender_name) == "us-ascii":
        return formataddr((mail.sender_name, mail.sender))
    header = Header(mail.sender_name, "utf-8", header_name="From")
    header.append(f"<{mail.sender}>", "us-ascii")
    return header


def _html_part(mail: Mail) -> MIMEText | MIMEMultipart:
    html = MIMEText(mail.html, "html", "utf-8")
    if mail.logo is None:
        return html
    logo = MIMEImage(mail.logo, "png")
    logo["Content-ID"], logo["Content-Disposition"] = "<logo>", "inline"
    return MIMEMultipart("related", f"=related{mail.key}", [html, logo], type="text/html")
