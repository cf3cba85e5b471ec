"""One secret, kept outside the database, yields a separate key for each use."""

import base64
import hmac
import secrets
from collections.abc import Callable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

CODE_DIGITS = 8


def new_token() -> str:
    """200 random bits, in letters and digits that survive any mail program."""
    return base64.b32encode(secrets.token_bytes(25)).decode().lower()


class Sealer:
    """Authenticated encryption. `bound_to` is not stored, and must be the same to unseal."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESSIV(key)

    def seal(self, text: str, bound_to: bytes) -> bytes:
        return self._cipher.encrypt(text.encode(), [bound_to])

    def unseal(self, sealed: bytes, bound_to: bytes) -> str | None:
        try:
            return self._cipher.decrypt(sealed, [bound_to]).decode()
        except InvalidTag:
            return None


def _hasher(key: bytes, size: int) -> Callable[[str], bytes]:
    return lambda text: hmac.digest(key, text.encode(), "sha256")[:size]


class Keys:
    def __init__(self, secret: bytes) -> None:
        def derive(use: str) -> bytes:
            return HKDF(SHA256(), 64, None, f"shopdoor {use}".encode()).derive(secret)

        self.label = derive("label")[:4]  # tells which secret sealed a payload
        self.payload = Sealer(derive("payload"))
        self.cookie = Sealer(derive("cookie"))
        self.totp = Sealer(derive("totp"))
        self.link = _hasher(derive("link"), 20)
        self.signin = _hasher(derive("signin"), 20)
        self.limit = _hasher(derive("limit"), 16)
        self.request = _hasher(derive("request"), 8)
        self.forms = derive("forms")
        self._code = _hasher(derive("code"), 8)

    def code(self, token: str) -> str:
        """The digits that stand for a link. They are derived, so they are stored nowhere and every copy agrees."""
        return f"{int.from_bytes(self._code(token)) % 10**CODE_DIGITS:0{CODE_DIGITS}}"
