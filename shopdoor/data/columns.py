"""Which column of a shop's customer file holds what, and the words with which shops say who may sign in."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shopdoor.errors import Problem

Named = Mapping[str, Sequence[str]]  # for each field, or "ignore", the columns that the owner has named


def fold(text: str) -> str:
    """Without capitals or accents."""
    text = text[:200].casefold()
    return text if text.isascii() else re.sub("[\u0300-\u036f\u3099\u309a]", "", unicodedata.normalize("NFD", text))


def _plain(name: str) -> str:
    """`Email *`, `E-mail` and `Active (0/1)` without their decoration."""
    return re.sub(r"\([^()]*\)|[\W_]", "", fold(name))


def _words(text: str) -> frozenset[str]:
    return frozenset(map(fold, text.split()))


_NAMES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_SINGLE = {field: list(map(_words, groups)) for field, groups in _NAMES["columns"].items()}
_OWN_EXPORT = ("email_verified", "created_at")  # believed in no other: a shop links its customers by a verified address
_WORDS = {kind: _words(text) for kind, text in _NAMES["words"].items()}
ALLOWED, BARRED, YES, NO = _WORDS["allowed"], _WORDS["barred"] | _WORDS["deleted"], _WORDS["yes"], _WORDS["no"]
EMPTY = frozenset(["", "null", "\\n"])
# Fields that may have several columns, any of which can bar a customer.
_STATES = {
    "active": _WORDS["status"] | {prefix + word for word in ALLOWED for prefix in ("", "is")},
    "blocked": {form.format(word) for word in BARRED | {"spam"} for form in ("{}", "is{}", "{}at")},
}
# The name of any other column that bars people.
_BARS_PEOPLE = re.compile(
    r"\bb?lock(ed)?\b|\bbann?(ed)?\b|delet|suspen|sperr|bloqu|blacklist|frozen|(can|allow|may) ?(log|sign) ?in"
    r"|(account|user|customer) ?(state|status|active|enabled|closed)"
)
_ABOUT_SOMETHING_ELSE = re.compile(
    r"\b(last|zuletzt|derniere|ultim|newsletter|marketing|subscri|order|billing|shipping|tax|marital|2fa|two factor)"
)


@dataclass
class Columns:
    header: list[str]
    single: dict[str, int]
    states: dict[int, str]  # "active" or "blocked"
    unused: list[str]
    deleting: set[int]  # the states that mean deleted
    may_be_empty: set[int]  # in a column of yes and no, some exports write nothing for no

    def names(self, field: str) -> list[str]:
        places = [self.single[field]] if field in self.single else [at for at, f in self.states.items() if f == field]
        return [self.header[at] for at in places]


def is_header(cells: list[str], named: Named) -> bool:
    wanted = set(map(_plain, named.get("email", ()))) or frozenset().union(*_SINGLE["email"])
    return not wanted.isdisjoint(map(_plain, set(cells)))


def choose_columns(header: list[str], named: Named) -> Columns:
    if not header and not named.get("email"):
        raise Problem(
            "Found no address column. Save the file as CSV or .xlsx, with a header row that has 'email' in it. "
            "If your header calls it something else, pass --email-column."
        )
    header = [name.strip() for name in header]
    chosen = {field: [at for name in names for at in _find(header, name)] for field, names in named.items() if names}
    taken = {at for places in chosen.values() for at in places}
    free = {at: _plain(name) for at, name in enumerate(header) if at not in taken}

    single = {}
    for field, groups in _SINGLE.items():
        candidates = ([at for at, name in free.items() if name in group] for group in groups)
        found = chosen.get(field) or next(filter(None, candidates), [])
        if len(found) > 1:
            names = " and ".join(repr(header[at]) for at in found[:5])
            option = f", or name one with --{field}-column" if field in named else ""
            raise Problem(f"The {field} could be in any of {names}. Rename all but one{option}.")
        if found and (field not in _OWN_EXPORT or "shopdoor_id" in single):
            single[field] = found[0]
    if "email" not in single:
        raise Problem("The address column cannot be used for anything else. Name it with --email-column.")

    states = {at: field for field, names in _STATES.items() for at, name in free.items() if name in names}
    if not _WORDS["wordpress"].isdisjoint(map(_plain, header)):
        states |= {at: "blocked" for at, name in free.items() if name == "userstatus"}
    states |= {at: field for field in _STATES for at in chosen.get(field, [])}

    unused = [header[at] for at in free if header[at] and at not in states and at not in single.values()]
    for name in unused:
        words = re.sub(r"[\W_]", " ", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
        if (_BARS_PEOPLE.search(words) or BARRED & {*words.split()}) and not _ABOUT_SOMETHING_ELSE.search(words):
            raise Problem(
                f"The column {name!r} looks as if it says who may sign in. Nothing was imported. Pass its name to "
                "--active-column if 1 or yes lets a customer in, to --blocked-column if not, or to --ignore-column."
            )
    deleting = {at for at in states if any(word in _plain(header[at]) for word in _WORDS["deleted"])}
    may_be_empty = {at for at in states if states[at] == "blocked" or _plain(header[at]) in _WORDS["status"]}
    return Columns(header, single, states, unused, deleting, may_be_empty)


def _find(header: list[str], name: str) -> list[int]:
    exact = [at for at, each in enumerate(header) if each == name.strip()]
    if found := exact or [at for at, each in enumerate(header) if _plain(each) == _plain(name)]:
        return found
    raise Problem(f"The file has no column named {name!r}.")
