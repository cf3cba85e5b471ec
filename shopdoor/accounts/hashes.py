"""The password hashes that Shopdoor can check: its own Argon2id, and those of systems that shops move from."""

import base64
import hashlib
import hmac
import re
from typing import NamedTuple

import argon2
import bcrypt

_BCRYPT = re.compile(
    r"(?:\$wp|bcrypt\$|bcrypt_sha256\$)?\$2[aby]\$(\d\d)\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}", re.A
)
_PHPASS = re.compile(r"\$[PH]\$([./0-9A-Za-z])[./0-9A-Za-z]{30}")
_DJANGO = re.compile(r"pbkdf2_(sha1|sha256)\$(\d{1,9})\$[!-#%-~]{1,128}\$[A-Za-z0-9+/]{27,43}=", re.A)
_WERKZEUG_PBKDF2 = re.compile(r"pbkdf2:(sha1|sha256|sha512):(\d{1,9})\$\w{1,128}\$[0-9a-f]{40,128}", re.A)
_WERKZEUG_SCRYPT = re.compile(r"scrypt:(\d{1,9}):(\d{1,3}):(\d{1,3})\$\w{1,128}\$[0-9a-f]{128}", re.A)
_DJANGO_SCRYPT = re.compile(r"scrypt\$(\d+)\$(\w+)\$(\d+)\$(\d+)\$([A-Za-z0-9+/]{86}==)", re.A)
_ARGON2 = re.compile(
    r"(?:argon2)?\$(argon2(?:id|i|d))\$v=19\$m=(\d{1,9}),t=(\d{1,3}),p=(\d{1,3})"
    r"\$[A-Za-z0-9+/]{11,128}\$[A-Za-z0-9+/]{16,256}",
    re.A,
)
_PHPASS_DIGITS = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_MOST_KIB = 128 * 1024


class Cost(NamedTuple):
    """Work grows in step with `rounds`. A memory-hard hash has no such dial, so its parameters are its scheme."""

    scheme: str
    rounds: int

    @property
    def label(self) -> str:
        return f"{self.scheme} {self.rounds}"


def cost_of(stored: str) -> Cost | None:
    """None for anything else, and for a cost past about a second or 128 MiB."""
    if found := _BCRYPT.fullmatch(stored):
        power = int(found[1])
        return Cost("bcrypt", 2**power) if 4 <= power <= 14 else None
    if found := _PHPASS.fullmatch(stored):
        power = _PHPASS_DIGITS.index(found[1])
        return Cost("phpass", 2**power) if 7 <= power <= 19 else None
    if found := _DJANGO.fullmatch(stored) or _WERKZEUG_PBKDF2.fullmatch(stored):
        rounds = int(found[2])
        return Cost(f"pbkdf2 {found[1]}", rounds) if 1 <= rounds <= 3_000_000 else None
    if found := _WERKZEUG_SCRYPT.fullmatch(_as_werkzeug(stored)):
        n, r, p = map(int, found.groups())
        sane = n >= 1024 and n.bit_count() == 1 and r >= 4 and 1 <= p <= 8 and n * r // 8 <= _MOST_KIB
        return Cost(f"scrypt {n} {r} {p}", 1) if sane and n * r * p // 8 <= 4 * _MOST_KIB else None
    if found := _ARGON2.fullmatch(stored):
        m, t, p = map(int, found.groups()[1:])
        sane = 1 <= p <= 16 and 8 * p <= m <= _MOST_KIB and 0 < m * t <= 8 * _MOST_KIB
        return Cost(f"{found[1]} {m} {t} {p}", 1) if sane else None
    return None


def _as_werkzeug(stored: str) -> str:
    """Django's scrypt is Werkzeug's, written another way."""
    if not (found := _DJANGO_SCRYPT.fullmatch(stored)):
        return stored
    n, salt, r, p, digest = found.groups()
    return f"scrypt:{n}:{r}:{p}${salt}${base64.b64decode(digest).hex()}"


def matches(password: str, stored: str) -> bool:
    """`stored` has passed cost_of."""
    # WordPress trims a password and adds backslashes before it hashes it, on most of its forms.
    as_wordpress = re.sub(r"""['"\\]""", r"\\\g<0>", password.strip(" \t\n\r\0\v"))
    if as_wordpress != password and stored.startswith(("$wp", "$2", "bcrypt", "$P$", "$H$")):
        # Checked for every hash of these two schemes, so that WordPress's take no longer than the others.
        found = _matches(as_wordpress, stored)
        if found and stored.startswith(("$wp", "$P$")):
            return True
    return _matches(password, _as_werkzeug(stored))


def _matches(password: str, stored: str) -> bool:
    """Libraries that only imported hashes need are loaded on first use."""
    secret = password.encode()
    try:
        if stored.startswith(("$argon2", "argon2")):
            return argon2.PasswordHasher().verify(stored.removeprefix("argon2"), secret)
        if stored.startswith("$wp"):
            secret = base64.b64encode(hmac.digest(b"wp-sha384", secret, "sha384"))
        if stored.startswith("bcrypt_sha256"):
            secret = hashlib.sha256(secret).hexdigest().encode()
        if stored.startswith(("$wp", "$2", "bcrypt")):
            return bcrypt.checkpw(secret[:72], stored[stored.index("$2") :].encode())
        if stored.startswith(("pbkdf2:", "scrypt:")):
            from werkzeug.security import check_password_hash

            return check_password_hash(stored, password)
        from passlib.hash import django_pbkdf2_sha1, django_pbkdf2_sha256, phpass

        handler = next(each for each in (phpass, django_pbkdf2_sha1, django_pbkdf2_sha256) if each.identify(stored))
        return bool(handler.verify(secret, stored))
    except (argon2.exceptions.VerificationError, ValueError):
        return False


def spend(password: str, scheme: str, rounds: int) -> None:
    """Do as much work as a check of that cost, by checking against hashes that nothing matches."""
    if rounds <= 0:
        return
    powers = [power for power in range(rounds.bit_length()) if rounds >> power & 1]
    match scheme.split():
        case ["bcrypt"]:
            decoys = [f"$2b${power:02}${'.' * 53}" for power in powers]
        case ["phpass"]:
            decoys = [f"$P${_PHPASS_DIGITS[power]}{'.' * 30}" for power in powers]
        case ["pbkdf2", digest]:
            decoys = [f"pbkdf2:{digest}:{rounds}$salt${'0' * 2 * hashlib.new(digest).digest_size}"]
        case ["scrypt", n, r, p]:
            decoys = [f"scrypt:{n}:{r}:{p}$salt${'0' * 128}"]
        case [variant, m, t, p]:
            decoys = [f"${variant}$v=19$m={m},t={t},p={p}${'A' * 22}${'A' * 43}"]
    for decoy in decoys:
        matches(password, decoy)
