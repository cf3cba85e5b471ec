"""The rules for a new password, and checking a typed one without showing what it was checked against."""

import os
import re
import unicodedata
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from argon2 import PasswordHasher

from shopdoor.accounts import hashes
from shopdoor.database import Tx
from shopdoor.errors import Problem
from shopdoor.languages import gettext as _
from shopdoor.languages import ngettext
from shopdoor.settings import Settings

MAX_LENGTH = 256
MAX_OLD_LENGTH = 1024  # some old schemes take time in proportion to the length

_hasher = PasswordHasher(time_cost=2, memory_cost=19456, parallelism=1)  # OWASP's Argon2id
OWN_COST = hashes.Cost(f"argon2id {_hasher.memory_cost} {_hasher.time_cost} {_hasher.parallelism}", 1)


@cache
def _hashing_thread(process_id: int) -> ThreadPoolExecutor:
    """One for each process, because malloc keeps a hash's 19 MiB for every thread that has made one."""
    return ThreadPoolExecutor(1)


def hash_password(password: str) -> str:
    return _hashing_thread(os.getpid()).submit(_hasher.hash, unicodedata.normalize("NFC", password)).result()


def check_new_password(password: str, settings: Settings, email: str) -> None:
    if len(password) < (least := settings.password_min_length):
        raise Problem(
            ngettext(
                "Choose a password of at least %(num)s character.",
                "Choose a password of at least %(num)s characters.",
                least,
            )
        )
    if len(password) > MAX_LENGTH:
        raise Problem(_("Choose a password of at most %(num)s characters.", num=MAX_LENGTH))
    from zxcvbn import zxcvbn  # its word lists are large, and most processes never need them

    name = settings.shop_name
    context = [email, *email.split("@"), name, name.replace(" ", ""), *name.split()]
    verdict = zxcvbn(_part_to_judge(unicodedata.normalize("NFC", password)), [*context, *_common_abroad()])
    if verdict["score"] < 3:
        longest = max(verdict["sequence"], key=lambda part: len(part["token"]))
        reason = {
            "dictionary": _("This is too close to a common password, word or name."),
            "repeat": _("Repeats like abcabc are easy to guess."),
        }.get(longest["pattern"], _("Avoid dates, sequences and rows of keys."))
        raise Problem(_("Choose a password that is harder to guess. %(reason)s", reason=reason))


@cache
def _common_abroad() -> list[str]:
    text = Path(__file__).with_name("common_passwords.txt").read_text("utf-8")
    return re.sub(r"(?m)^#.*", "", text).split()


def _part_to_judge(password: str) -> str:
    """zxcvbn refuses over 72 characters, and takes seconds on that many if they include many look-alike symbols."""
    most = 30 if len(set(password) & set("4@({[<691!|7$5+")) > 9 else 72
    if len(password) > most:
        password = re.sub(r"(.+?)\1{3,}", r"\1\1\1", password)  # so that a long repeat hides nothing after it
    return password[:most].replace("\n", " ")  # a line break trips up its search for dates


def imported_costs(tx: Tx) -> list[hashes.Cost]:
    """The distinct costs of the imported hashes that may sign in, found with one step in the index for each."""
    labels = tx.column(
        """WITH RECURSIVE hop(label) AS (
               SELECT ''
               UNION ALL
               SELECT (SELECT min(imported_cost) FROM accounts WHERE imported_cost > label AND state = 'active')
               FROM hop WHERE label NOT NULL)
           SELECT label FROM hop WHERE label <> ''"""
    )
    return [hashes.Cost(scheme, int(rounds)) for scheme, rounds in (label.rsplit(" ", 1) for label in labels)]


def verify(password: str, stored: str | None, others: Iterable[hashes.Cost] = ()) -> bool:
    """A failure does the same work whatever `stored` is: the dearest hash of every scheme that the shop holds."""
    return _hashing_thread(os.getpid()).submit(_verify, password, stored, others).result()


def _verify(password: str, stored: str | None, others: Iterable[hashes.Cost]) -> bool:
    if len(password) > MAX_OLD_LENGTH:
        return False
    own = hashes.cost_of(stored) if stored else None
    dearest = dict([OWN_COST, *sorted([*others, own or OWN_COST])])
    # An imported hash was made from the password as typed, and Shopdoor's from its NFC form.
    for spelling in {password, unicodedata.normalize("NFC", password)}:
        for scheme, rounds in dearest.items():  # always in one order, which shows in the time too
            if stored and own and own.scheme == scheme:
                if hashes.matches(spelling, stored):
                    return True
                rounds -= own.rounds
            hashes.spend(spelling, scheme, rounds)
    return False
