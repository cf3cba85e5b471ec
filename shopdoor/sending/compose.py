"""A mail's words. Nothing that a visitor typed goes into them, and the same inputs give the same bytes."""

import io
import re
from contextvars import copy_context
from functools import cached_property
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from markupsafe import escape

from shopdoor.clock import local
from shopdoor.home import Home
from shopdoor.languages import ENGLISH, Language, Languages, current
from shopdoor.languages import gettext as _
from shopdoor.outbox.rows import Purpose
from shopdoor.transports.contract import Mail

_WITH_CODE = (Purpose.VERIFY, Purpose.RESET, Purpose.ADDRESS_CHANGE)
_SIZE, _MARGIN = (640, 112), 8  # of the logo: twice the size at which it is shown


class Composer:
    def __init__(self, home: Home) -> None:
        self._home, self._settings = home, home.settings
        self._templates = Environment(
            loader=FileSystemLoader(home.search_path("templates"), encoding="utf-8-sig"),
            autoescape=select_autoescape(["html"]),
            undefined=StrictUndefined,
            trim_blocks=True,
            auto_reload=False,
        )
        self._templates.globals.update(shop=home.settings.shop, page=self._page, _=_)
        self._languages = Languages(home.settings.languages, home.path)
        own_page = home.path / "templates/check-mail.html"
        self._page_takes_code = not own_page.is_file() or b"form.code" in own_page.read_bytes()

    @cached_property
    def _logo(self) -> bytes | None:
        return mail_logo(self._home.path / "static" / self._settings.logo) if self._settings.logo else None

    def _page(self, path: str) -> str:
        """The address of a customer page, which opens in the mail's language."""
        choice = f"?lang={current.get().code}" if len(self._languages.offered) > 1 else ""
        return self._settings.base_url + path + choice

    def compose(
        self,
        kind: str,
        key: str,
        date: int,
        recipient: str,
        token: str = "",
        expires_at: int = 0,
        language: str | None = None,
    ) -> Mail:
        settings = self._settings
        link = f"{settings.base_url}/link?t={token}" if token else ""
        code = self._home.keys.code(token) if kind in _WITH_CODE and self._page_takes_code else ""
        chosen = self._languages.choose(language) if kind in list(Purpose) else ENGLISH  # the rest is for the owner
        subject, text, html = copy_context().run(self._write, kind, link, code, expires_at, chosen)
        sender = settings.shop_name, settings.mail_from, settings.support_email
        logo = self._logo if "cid:logo" in html else None  # an owner's layout may not show it
        return Mail(key, local(date, settings.zone), *sender, recipient, subject, text, html, logo)

    def _write(self, kind: str, link: str, code: str, expires_at: int, language: Language) -> tuple[str, str, str]:
        """The text template sets the subject and button; the HTML part is laid out from the text."""
        current.set(language)
        expiry = local(expires_at, self._settings.zone)
        expires = _("%(time)s %(zone)s on %(date)s", zone=expiry.tzname(), **language.time_and_date(expiry))
        values = {"link": link, "code": code, "language": language}
        written = self._templates.get_template(f"mail/{kind}.txt").make_module(values | {"expires": expires})
        text = str(written).strip() + "\n"
        if link not in text:
            raise ValueError(f"mail/{kind}.txt leaves the link out")
        if code not in text:  # the page asks for it, so an owner's template cannot leave it out
            text += self._templates.get_template("mail/code.txt").render(values)
        subject = " ".join(getattr(written, "subject", self._settings.shop_name).split())
        html = self._templates.get_template("mail/layout.html").render(
            values,
            subject=subject,
            paragraphs=_paragraphs(text, link),
            button=getattr(written, "button", _("Continue")),
            logo=bool(self._logo),
        )
        return subject, text, html if code in html else f"{html}<p>{escape(_('Code from the mail'))}: {code}</p>"


def _paragraphs(text: str, link: str) -> list[str]:
    """A line that holds only the link is a paragraph of its own, which the layout turns into the button."""
    lines = (line.strip() for line in text.splitlines())
    return re.split(r"\n{2,}", "\n".join(f"\n{line}\n" if line == link else line for line in lines).strip())


def mail_logo(file: Path) -> bytes | None:
    """A small PNG on a background that sets it off, whatever colours the mail program picks. None if unreadable."""
    from PIL import Image, ImageOps, ImageStat  # only a shop with a logo loads it

    try:
        # Mail programs show no SVG, so the owner puts a PNG beside it.
        with Image.open(file.with_suffix(".png") if file.suffix.lower() == ".svg" else file) as opened:
            logo = ImageOps.contain(opened.convert("RGBA"), (_SIZE[0] - 2 * _MARGIN, _SIZE[1] - 2 * _MARGIN))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None  # no reason to hold up a customer's link
    opacity = logo.getchannel("A")
    is_light = opacity.getextrema()[0] == 0 and ImageStat.Stat(logo.convert("L"), opacity).mean[0] > 190
    plate = Image.new("RGB", (logo.width + 2 * _MARGIN, _SIZE[1]), "#1d2125" if is_light else "white")
    plate.paste(logo, (_MARGIN, (plate.height - logo.height) // 2), logo)
    png = io.BytesIO()
    plate.save(png, "PNG")
    return png.getvalue()
