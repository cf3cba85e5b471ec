"""The owner's mail templates and logo."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

from shopdoor.home import Home
from shopdoor.install.doctor.finding import Finding, note, ok, problem
from shopdoor.languages import Languages
from shopdoor.outbox.purposes import Purpose
from shopdoor.sending.compose import Composer
from shopdoor.sending.logo import mail_logo

_BROWSER_FORMATS = {"PNG", "JPEG", "MPO", "GIF", "WEBP", "AVIF", "ICO", "BMP"}


def mail_templates(home: Home) -> Iterator[Finding]:
    languages = Languages(home.settings.languages, home.path)
    languages.check()
    composer = Composer(home)
    for purpose in Purpose:
        token = "token" if purpose.has_link else ""
        try:
            for language in languages.offered:
                composer.compose(purpose, "0", 0, home.settings.mail_from, token, language=language.code)
        except Exception as error:  # an owner's template can raise anything
            yield problem(f"The mail for {purpose} cannot be written: {error}. Mend it in templates/mail.")


def logo(home: Home) -> Iterator[Finding]:
    if not home.settings.logo:
        return
    file = home.path / "static" / home.settings.logo
    if _is_image(file):
        yield ok("The logo is an image that browsers show")
        if mail_logo(file) is None:
            yield note(f"Mail cannot show an SVG, and so has no logo. Put {file.stem}.png beside it.")
    else:
        yield problem(
            f"A browser cannot show {file}. Export the logo as PNG, JPEG, GIF, WebP or SVG, with that ending to its "
            'name. An SVG needs xmlns="http://www.w3.org/2000/svg".'
        )


def _is_image(file: Path) -> bool:
    """The ending decides the type that is served. Browsers forgive one bitmap format for another, but not for SVG."""
    try:
        if file.suffix.lower() == ".svg":
            return ElementTree.parse(file).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        with Image.open(file) as image:
            image.load()
            return {image.format, Image.registered_extensions().get(file.suffix.lower())} <= _BROWSER_FORMATS
    except (OSError, SyntaxError, ValueError, LookupError, Image.DecompressionBombError):
        return False
