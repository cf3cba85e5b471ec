"""The owner's mail templates and logo."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from shopdoor.home import Home
from shopdoor.install.doctor.finding import Finding, ok, problem
from shopdoor.outbox.purposes import Purpose
from shopdoor.sending.compose import Composer

_BITMAP_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".ico"}
_BITMAP = re.compile(rb"\x89PNG\r\n.*IEND|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|....ftypavi[fs]|\0\0\x01\0", re.S)


def mail_templates(home: Home) -> Iterator[Finding]:
    for purpose in Purpose:
        try:
            Composer(home).compose(purpose, "0", 0, home.settings.mail_from, "token" if purpose.has_link else "")
        except Exception as error:  # an owner's template can raise anything
            yield problem(f"The mail for {purpose} cannot be written: {error}. Mend it in templates/mail.")


def logo(home: Home) -> Iterator[Finding]:
    if not home.settings.logo:
        return
    file = home.path / "static" / home.settings.logo
    if _is_image(file):
        yield ok("The logo is an image that browsers show")
    else:
        yield problem(
            f"A browser cannot show {file}. Export the logo as PNG, JPEG, GIF, WebP or SVG, with that ending to its "
            'name. An SVG needs xmlns="http://www.w3.org/2000/svg".'
        )


def _is_image(file: Path) -> bool:
    """The ending decides the type that is served. Browsers forgive one bitmap format for another, but not for SVG."""
    if file.suffix.lower() != ".svg":
        return file.suffix.lower() in _BITMAP_SUFFIXES and bool(_BITMAP.match(file.read_bytes()))
    try:
        return ElementTree.parse(file).getroot().tag == "{http://www.w3.org/2000/svg}svg"
    except (ElementTree.ParseError, ValueError, LookupError):
        return False
