"""The languages of customers' pages and mail. Phrases are written in English, and translations/CODE.po has the rest."""

import io
import re
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property
from gettext import GNUTranslations, NullTranslations
from pathlib import Path

from babel import Locale, UnknownLocaleError
from babel.core import get_global, parse_locale
from babel.dates import format_date, format_time
from babel.messages import mofile, pofile
from markupsafe import Markup, escape

from shopdoor import PACKAGE
from shopdoor.errors import Problem

SHIPPED = PACKAGE / "translations"
PLACEHOLDER = re.compile(r"%\(\w+\)s")


def _subtags(code: str) -> list[str]:
    """Language, script and territory, as far as the code names them. Empty if it is no code."""
    try:
        language, territory, script, *_ = parse_locale(code.replace("-", "_"))
    except ValueError:
        return []
    return [tag for tag in (language, script, territory) if tag]


def _implied(code: str) -> set[str]:
    """With what the code leaves out, by Unicode's tables: zh-TW is written in Hant, and nb is a kind of no."""
    tags, likely = _subtags(code) or [""], get_global("likely_subtags")
    usual = _subtags(likely.get("_".join(tags)) or likely.get(tags[0], ""))
    unnamed = [tag for tag in usual[1:] if not any(tag.isupper() == named.isupper() for named in tags[1:])]
    return {*tags, *unnamed, get_global("parent_exceptions").get(tags[0], tags[0])}


class Language:
    def __init__(self, code: str, files: list[Path]) -> None:
        """The code is like de or pt-BR. A phrase comes from the first file that has it."""
        self.code, self.implied, self._files = code, _implied(code), files
        self._locale = Locale.parse("en-GB" if code == "en" else code, sep="-")

    @cached_property
    def phrases(self) -> NullTranslations:
        phrases = NullTranslations()
        for file in self._files:
            phrases.add_fallback(_read_catalogue(file, self._locale.language))
        return phrases

    def time_and_date(self, at: datetime) -> dict[str, str]:
        return {"time": format_time(at, "short", locale=self._locale), "date": format_date(at, "long", self._locale)}


ENGLISH = Language("en", [])
current = ContextVar("language", default=ENGLISH)


def fill(text: str, values: Mapping[str, object]) -> str:
    """Unlike the % operator, this leaves an owner's "10% off" alone."""
    return PLACEHOLDER.sub(lambda found: str(values[found[0][2:-2]]), text)


def gettext(phrase: str, **values: object) -> str:
    return fill(current.get().phrases.gettext(phrase), values)


def gettext_html(phrase: str, **values: object) -> Markup:
    """A phrase is plain text, but a value may be markup."""
    text = escape(current.get().phrases.gettext(phrase))
    return Markup(fill(text, {name: escape(value) for name, value in values.items()})) if values else text


def ngettext(singular: str, plural: str, num: int) -> str:
    return fill(current.get().phrases.ngettext(singular, plural, num), {"num": num})


class Languages:
    """What a shop offers, from its LANGUAGES setting and its home's own catalogues."""

    def __init__(self, setting: str, home: Path) -> None:
        self.offered = [_find(code, home / "translations") for code in re.findall(r"[^\s,]+", setting) or ["en"]]

    def closest(self, *wishes: str | None) -> Language | None:
        """For the first wish that the shop can meet. A wish for de-AT is met by de, or failing that by de-CH."""
        for wish in filter(None, wishes):
            tags = _implied(wish)
            if related := [each for each in self.offered if any(map(str.islower, each.implied & tags))]:  # a language
                return max(related, key=lambda each: (len(each.implied & tags), each.code == wish, -len(each.code)))
        return None

    def choose(self, *wishes: str | None) -> Language:
        return self.closest(*wishes) or self.offered[0]

    def check(self) -> None:
        """Read every catalogue now, so that a mistake in one stops start-up and not a customer."""
        for language in self.offered:
            _ = language.phrases


def shipped() -> list[str]:
    return ["en", *sorted(file.stem for file in SHIPPED.glob("*.po"))]


def _find(written: str, own: Path) -> Language:
    code, implied = "-".join(_subtags(written)), _implied(written)
    candidates = [*sorted(own.glob("*.po"), key=lambda file: -len(file.stem)), *SHIPPED.glob("*.po")]
    files = [file for file in candidates if implied.issuperset(_subtags(file.stem) or ["?"])]
    if not files and "en" not in implied:
        raise Problem(f"SHOPDOOR_LANGUAGES has {written}. Choose from {', '.join(shipped())}, or add {own / code}.po.")
    try:
        return Language(code, files)
    except (UnknownLocaleError, ValueError):
        raise Problem(f"SHOPDOOR_LANGUAGES has {written}, which is not a code like de or pt-BR.") from None


def _read_catalogue(file: Path, language: str) -> GNUTranslations:
    try:
        catalogue = pofile.read_po(io.StringIO(file.read_text("utf-8-sig")), language, abort_invalid=True)
    except UnicodeDecodeError:
        raise Problem(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except (pofile.PoFileError, ValueError) as error:
        raise Problem(f"{file} cannot be read: {error}") from None
    for message in list(catalogue)[1:]:  # the first is the header
        texts = [message.string or ""] if isinstance(message.string, str | None) else message.string
        if unknown := set(PLACEHOLDER.findall(" ".join(texts))) - set(PLACEHOLDER.findall(str(message.id))):
            raise Problem(f"{file}, line {message.lineno}: the English phrase has no {min(unknown)}.")
        # Version 1.1 often said just "address". An owner's catalogues and templates from then must still match.
        if isinstance(message.id, str) and "address" in message.id:
            bare = message.id.replace("email address", "address")
            for spelling in (bare, re.sub(r"(?<!%\()address", "email address", bare)):
                if spelling not in catalogue:
                    catalogue.add(spelling, message.string, flags=message.flags)
    catalogue.charset = "utf-8"
    compiled = io.BytesIO()
    mofile.write_mo(compiled, catalogue)
    return GNUTranslations(io.BytesIO(compiled.getvalue()))
