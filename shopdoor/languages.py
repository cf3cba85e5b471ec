"""The languages of customers' pages and mail. Phrases are written in English, and translations/CODE.po has the rest."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property
from gettext import GNUTranslations, NullTranslations
from pathlib import Path

from shopdoor import PACKAGE
from shopdoor.errors import Problem

SHIPPED = PACKAGE / "translations"
PLACEHOLDER = re.compile(r"%\(\w+\)s")


class Language:
    def __init__(self, code: str, files: Iterable[Path] = ()) -> None:
        """The code is like de or pt-BR. A phrase comes from the first file that has it."""
        self.code, self._files = code, list(files)

    @cached_property
    def phrases(self) -> NullTranslations:
        phrases = NullTranslations()
        for file in self._files:
            phrases.add_fallback(_read_catalogue(file, self.code))
        return phrases

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def time_and_date(self, at: datetime) -> dict[str, str]:
        from babel.dates import format_date, format_time  # a sender run with no mail never loads Babel

        locale = "en_GB" if self.code == "en" else self.code.replace("-", "_")
        return {"time": format_time(at, "short", locale=locale), "date": format_date(at, "long", locale)}


ENGLISH = Language("en")
current = ContextVar("language", default=ENGLISH)


def fill(text: str, values: Mapping[str, object]) -> str:
    """Unlike the % operator, this leaves an owner's "10% off" alone."""
    return PLACEHOLDER.sub(lambda found: str(values[found[0][2:-2]]), text)


def gettext(phrase: str, **values: object) -> str:
    return fill(current.get().phrases.gettext(phrase), values)


def ngettext(singular: str, plural: str, num: int) -> str:
    return fill(current.get().phrases.ngettext(singular, plural, num), {"num": num})


class Languages:
    """What a shop offers, from its LANGUAGES setting and its home's own catalogues."""

    def __init__(self, setting: str, home: Path) -> None:
        own = home / "translations"
        self.offered = [_find(code, own) for code in re.findall(r"[^\s,]+", setting) or ["en"]]

    def closest(self, *wishes: str | None) -> Language | None:
        """For the first wish that the shop can meet. A wish for de-AT is met by de, or failing that by de-CH."""
        for wish in filter(None, wishes):
            code = _spell(wish)
            related = [each for each in self.offered if _base(each.code) == _base(code)]
            if related:
                return max(related, key=lambda each: (each.code == code, each.code == _base(code)))
        return None

    def choose(self, *wishes: str | None) -> Language:
        return self.closest(*wishes) or self.offered[0]

    def check(self) -> None:
        """Read every catalogue now, so that a mistake in one stops start-up and not a customer."""
        from babel import localedata

        for language in self.offered:
            if not localedata.exists(language.code.replace("-", "_")):
                raise Problem(f"SHOPDOOR_LANGUAGES has {language.code}, which is not a code like de or pt-BR.")
            _ = language.phrases


def shipped() -> list[str]:
    return ["en", *sorted(file.stem for file in SHIPPED.glob("*.po"))]


def _spell(code: str) -> str:
    base, *rest = re.split("[-_]", code)
    return "-".join([base.lower(), *(part.title() if len(part) == 4 else part.upper() for part in rest)])


def _base(code: str) -> str:
    return code.partition("-")[0]


def _find(written: str, own: Path) -> Language:
    code = _spell(written)
    candidates = dict.fromkeys([own / f"{code}.po", own / f"{_base(code)}.po", SHIPPED / f"{_base(code)}.po"])
    files = [file for file in candidates if file.is_file()]
    if not files and _base(code) != "en":
        raise Problem(f"SHOPDOOR_LANGUAGES has {written}. Choose from {', '.join(shipped())}, or add {own / code}.po.")
    return Language(code, files)


def _read_catalogue(file: Path, code: str) -> GNUTranslations:
    from babel.messages import mofile, pofile

    try:
        catalogue = pofile.read_po(io.StringIO(file.read_text("utf-8-sig")), _base(code), abort_invalid=True)
    except UnicodeDecodeError:
        raise Problem(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except (pofile.PoFileError, ValueError) as error:
        raise Problem(f"{file} cannot be read: {error}") from None
    for message in list(catalogue)[1:]:  # the first is the header
        texts = [message.string or ""] if isinstance(message.string, str | None) else message.string
        if unknown := set(PLACEHOLDER.findall(" ".join(texts))) - set(PLACEHOLDER.findall(str(message.id))):
            raise Problem(f"{file}, line {message.lineno}: the English phrase has no {min(unknown)}.")
    catalogue.charset = "utf-8"
    compiled = io.BytesIO()
    mofile.write_mo(compiled, catalogue)
    return GNUTranslations(io.BytesIO(compiled.getvalue()))
