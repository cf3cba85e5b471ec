"""A mail's words. Nothing that a visitor typed goes into them, and the same inputs give the same bytes."""

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from shopdoor.clock import local
from shopdoor.home import Home
from shopdoor.sending.contract import Mail


class Composer:
    def __init__(self, home: Home) -> None:
        self._settings = settings = home.settings
        self._templates = Environment(
            loader=FileSystemLoader(home.search_path("templates"), encoding="utf-8-sig"),
            autoescape=select_autoescape(["html"]),
            undefined=StrictUndefined,
            trim_blocks=True,
            auto_reload=False,
        )
        self._templates.globals["shop"] = settings.shop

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
        """The text template sets the subject and button; the HTML part is laid out from the text."""
        settings = self._settings
        link = f"{settings.base_url}/link?t={token}" if token else ""
        expiry = local(expires_at, settings.zone)
        written = self._templates.get_template(f"mail/{kind}.txt").make_module(
            {"link": link, "expires": f"{expiry:%H:%M %Z} on {expiry.day} {expiry:%B %Y}"}
        )
        text = str(written).strip() + "\n"
        if link not in text:
            raise ValueError(f"mail/{kind}.txt leaves the link out")
        subject = " ".join(getattr(written, "subject", settings.shop_name).split())
        html = self._templates.get_template("mail/layout.html").render(
            subject=subject,
            paragraphs=text.strip().split("\n\n"),
            link=link,
            button=getattr(written, "button", "Continue"),
        )
        sender = settings.shop_name, settings.mail_from, settings.support_email
        return Mail(key, local(date, settings.zone), *sender, recipient, subject, text, html)
