"""Every setting, and reading them from settings.env and the environment. Errors name the cause and no value."""

import difflib
import io
import ipaddress
import os
import re
from collections.abc import Mapping
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import msgspec
from dotenv import set_key
from dotenv.parser import parse_stream
from msgspec import Meta

from shopdoor.addresses import clean_address
from shopdoor.errors import Problem

PREFIX = "SHOPDOOR_"
_HOST = r"([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?"

Seconds = Annotated[int, Meta(ge=1, le=2_592_000, description="a whole number of seconds, from 1 to 2592000")]
Days = Annotated[int, Meta(ge=1, le=36_500, description="a whole number of days, from 1 to 36500")]
Count = Annotated[int, Meta(ge=1, le=10**12, description="a whole number, 1 or more")]
Line = Annotated[str, Meta(max_length=1000, pattern=r"^[^\x00-\x1f\x7f-\x9f]*\Z", description="one line of text")]
Base = Annotated[
    str,
    Meta(
        pattern=rf"^https?://{_HOST}(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*/?\Z",
        description="an address like https://shop.example.com/account, in ASCII and with no query",
    ),
]
Page = Annotated[
    str, Meta(pattern=rf"^https?://{_HOST}(/[!-~]*)?\Z", description="an address like https://shop.example.com/")
]
Hook = Annotated[
    str, Meta(pattern=rf"^https?://{_HOST}([/?][!-~]*)?\Z", description="the whole address that your monitor gave you")
]
Email = Annotated[str, Meta(description="an address alone, like shop@example.com")]
Address = Annotated[str, Meta(pattern=rf"^(?=.*:\d+\Z){_HOST}\Z", description="HOST:PORT, like 127.0.0.1:8000")]
Paths = Annotated[str, Meta(pattern=r"^(/[A-Za-z0-9_][A-Za-z0-9_.~-]*/?[ ,]*)+\Z", description="like /members, /vip")]


def bad_setting(name: str, should: str) -> Problem:
    return Problem(f"{PREFIX}{name.upper()} {should}.")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Settings(msgspec.Struct, kw_only=True, dict=True):
    base_url: Base
    shop_name: Line
    mail_from: Email

    transport: Annotated[Literal["smtp", "resend", "postmark"], Meta(description="smtp, resend or postmark")] = "smtp"
    smtp_host: Annotated[
        str,
        Meta(pattern=r"^([A-Za-z0-9._-]+|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:]*)\Z", description="a host name alone"),
    ] = ""
    smtp_port: Annotated[int, Meta(ge=1, le=65535, description="a port number, such as 587")] = 587
    smtp_security: Annotated[Literal["", "tls", "starttls", "none"], Meta(description="tls, starttls or none")] = ""
    smtp_user: Line = ""
    smtp_password: Line = ""
    api_key: Annotated[str, Meta(pattern=r"^[!-~]+\Z", description="the provider's key, with no spaces")] = ""
    api_url: Base = ""
    postfix_log: Annotated[str, Meta(pattern=r"^/[^\x00]+\Z", description="a full path, like /var/log/mail.log")] = ""

    bind: Address = "127.0.0.1:8000"
    shop_address: Address = "127.0.0.1:3000"
    closed_paths: Paths = ""
    shop_url: Page = ""
    shop_key: Annotated[str, Meta(pattern=r"^[!-~]{16,}\Z", description="at least 16 characters, with no spaces")] = ""
    bridge: Annotated[Literal["", "wordpress", "django"], Meta(description="wordpress or django")] = ""
    heartbeat_url: Hook = ""
    notify_url: Hook = ""
    terms_url: Page = ""
    privacy_url: Page = ""
    languages: Line = "en"
    support_email: Email = ""
    logo: Annotated[str, Meta(pattern=r"^\w[\w. -]*\Z", description="a file name in the home's static folder")] = ""
    accent_color: Annotated[
        str, Meta(pattern=r"^#([0-9A-Fa-f]{3}){1,2}\Z", description='a colour in quotes, like "#1f6f5c"')
    ] = "#1f6f5c"
    time_zone: Line = ""

    verify_lifetime: Seconds = 86400
    reset_lifetime: Seconds = 3600
    resend_cooldown: Seconds = 60
    ack_timeout: Seconds = 600
    lease_seconds: Seconds = 30
    unknown_policy: Annotated[Literal["resubmit", "hold"], Meta(description="resubmit or hold")] = "resubmit"
    unknown_wait: Seconds = 300
    connections: Annotated[int, Meta(ge=1, le=100, description="a whole number from 1 to 100")] = 12

    password_min_length: Annotated[int, Meta(ge=8, le=64, description="a whole number from 8 to 64")] = 10
    client_limit: Count = 30
    signup_mails_per_hour: Count = 200
    trusted_proxies: Line = "127.0.0.0/8, ::1"
    attempt_retention_days: Days = 30
    audit_retention_days: Days = 365

    def __post_init__(self) -> None:
        self.base_url = self.base_url.rstrip("/")
        _ = self.zone, self.proxies  # a bad value must stop start-up, not a request
        if self.transport != "smtp":
            if not self.api_key:
                raise bad_setting("api_key", f"is required for {self.transport}")
            return
        if not self.smtp_host:
            raise bad_setting("smtp_host", "is required for smtp")
        if bool(self.smtp_user) != bool(self.smtp_password):
            raise bad_setting("smtp_user", f"and {PREFIX}SMTP_PASSWORD must be set together")
        local = is_loopback(self.smtp_host)
        if not self.smtp_security:
            self.smtp_security = "tls" if self.smtp_port == 465 else "none" if local else "starttls"
        if self.smtp_security == "none" and self.smtp_user and not local:
            raise bad_setting("smtp_security", "cannot be none with a password, which would travel unencrypted")

    def __repr__(self) -> str:
        return f"<Settings for {self.base_url}>"  # the default would show the passwords

    @cached_property
    def origin(self) -> str:
        return origin_of(self.base_url)

    @cached_property
    def prefix(self) -> str:
        return urlsplit(self.base_url).path

    @cached_property
    def https(self) -> bool:
        return self.base_url.startswith("https:")

    @cached_property
    def closed(self) -> list[str]:
        return [path.rstrip("/") for path in re.findall(r"[^ ,]+", self.closed_paths)]

    @cached_property
    def zone(self) -> tzinfo | None:
        try:
            return ZoneInfo(self.time_zone) if self.time_zone else None
        except (KeyError, ValueError, OSError):
            raise bad_setting("time_zone", "must be a zone name, like Europe/Berlin") from None

    @cached_property
    def proxies(self) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
        try:
            return [ipaddress.ip_network(net, strict=False) for net in re.findall(r"[^\s,]+", self.trusted_proxies)]
        except ValueError:
            raise bad_setting("trusted_proxies", "must be IP addresses or networks, with commas between") from None

    @cached_property
    def shop(self) -> dict[str, str | int]:
        """What templates may know, as `shop`."""
        return {
            "name": self.shop_name,
            "url": self.shop_url,
            "base_url": self.base_url,
            "mail_from": self.mail_from,
            "support_email": self.support_email,
            "logo": self.logo,
            "accent": self.accent_color,
            "on_accent": self._text_color_on_accent(),
            "password_min_length": self.password_min_length,
            "cooldown": self.resend_cooldown,
        }

    def _text_color_on_accent(self) -> str:
        """Black or white, whichever is easier to read on the accent (WCAG's relative luminance)."""
        digits = self.accent_color[1:]
        parts = bytes.fromhex(digits if len(digits) == 6 else "".join(digit * 2 for digit in digits))
        red, green, blue = (((part / 255 + 0.055) / 1.055) ** 2.4 for part in parts)
        return "#000000" if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.179 else "#ffffff"


def origin_of(url: str) -> str:
    """Scheme, host and port, spelt as a browser spells them."""
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(default_port)}"


FIELDS = {field.name: field for field in msgspec.structs.fields(Settings)}
# Where " #" could as well be part of the value as the start of a comment.
FREE_TEXT = {"shop_name", "smtp_user", "smtp_password", "accent_color"}
KEYWORDS = {"transport", "smtp_security", "unknown_policy", "bridge"}


def load_settings(path: Path, environ: Mapping[str, str] = os.environ) -> Settings:
    return build_settings(read_file(path) | from_environment(environ))


def from_environment(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[key] for name in FIELDS if (key := PREFIX + name.upper()) in environ}


def build_settings(texts: Mapping[str, str]) -> Settings:
    """An empty value stands for the default."""
    values = {name: convert(name, text) for name, text in texts.items() if text}
    for name, field in FIELDS.items():
        if field.required and name not in values:
            raise bad_setting(name, "is required")
    return Settings(**values)  # type: ignore[arg-type]


def convert(name: str, text: str) -> object:
    """All the checks that need no other setting."""
    kind = FIELDS[name].type
    try:
        value = msgspec.convert(text.lower() if name in KEYWORDS else text, kind, strict=False)
        if kind in (Base, Page, Hook, Address) and urlsplit("//" + text.split("://", 1)[-1]).port == 0:
            raise ValueError
        value = clean_address(text) if kind is Email else value
    except (ValueError, Problem):
        raise bad_setting(name, f"must be {kind.__metadata__[0].description}") from None
    if kind is Base and text.startswith("http:") and not is_loopback(urlsplit(text).hostname):
        raise bad_setting(name, "must start with https://, unless it is on this machine")
    return value


def quote(text: str) -> str:
    """Spell a value so that read_file gives it back."""
    if re.fullmatch(r"[\w@:/.,+-]*", text):
        return text
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def save_settings(path: Path, **texts: str | None) -> None:
    """Change the lines of those that are given. The rest of the file stays as the owner has it."""
    for name, text in texts.items():
        if text is not None:
            set_key(path, PREFIX + name.upper(), quote(text), quote_mode="never")


def read_file(path: Path) -> dict[str, str]:
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Problem(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    texts = {}
    for binding in parse_stream(io.StringIO(content)):
        written = binding.original.string.lstrip()
        line = binding.original.line + binding.original.string.removesuffix(written).count("\n")
        where = f"{path}, line {line}"
        if binding.error or (binding.key and binding.value is None):
            raise Problem(f"{where}: write {PREFIX}NAME=value, and close any quote that you open.")
        if binding.key and binding.value is not None:
            name = _known_name(binding.key, where)
            _refuse_ambiguous(name, written.partition("=")[2].rstrip(), where)
            texts[name] = binding.value
    return texts


def _known_name(key: str, where: str) -> str:
    name = key.upper().removeprefix(PREFIX).lower()
    prefixed = key.upper().startswith(PREFIX)
    if prefixed and name in FIELDS:
        return name
    close = difflib.get_close_matches(name, FIELDS, 1)
    hint = f" Did you mean {PREFIX}{close[0].upper()}?" if close else ""
    # A stray line may be a piece of a password.
    shown = key if (prefixed or close) and re.fullmatch(r"[A-Za-z_]+", key) else "the name on this line"
    raise Problem(f"{where}: {shown} is not a setting.{hint}")


def _refuse_ambiguous(name: str, written: str, where: str) -> None:
    start = written.lstrip()[:1]
    if start and start in "\u201c\u201d\u201e\u2018\u2019":
        raise Problem(f"{where}: {PREFIX}{name.upper()} is in curly quotes. Use straight ones.")
    if name in FREE_TEXT and start not in "'\"" and re.search(r"\s#", written):
        raise Problem(f"{where}: put {PREFIX}{name.upper()} in quotes, since # after a space starts a comment.")
