"""An admin's optional second factor: the six-digit codes of an authenticator app (TOTP)."""

import re

import pyotp

from shopdoor.clock import SECOND
from shopdoor.database import Tx
from shopdoor.keys import Keys

_STEP = 30 * SECOND


def proposed_secret(earlier: str) -> str:
    """The one that the admin may have scanned already, or else a new one."""
    return earlier if re.fullmatch("[A-Z2-7]{32}", earlier) else pyotp.random_base32()


def provisioning_uri(secret: str, email: str, shop_name: str) -> str:
    return pyotp.TOTP(secret).provisioning_uri(email, issuer_name=shop_name.replace(":", " "))


def _secret(tx: Tx, keys: Keys, admin_id: int) -> str | None:
    """One that another key sealed counts as none, so that a lost key locks nobody out."""
    sealed = tx.value("SELECT totp_secret FROM admins WHERE id = :id", id=admin_id)
    return keys.totp.unseal(sealed, b"%d" % admin_id) if sealed else None


def is_on(tx: Tx, keys: Keys, admin_id: int) -> bool:
    return _secret(tx, keys, admin_id) is not None


def was_lost(tx: Tx, keys: Keys, admin_id: int) -> bool:
    """It is off only because the key that sealed it is gone."""
    was_set = tx.value("SELECT totp_secret NOT NULL FROM admins WHERE id = :id", id=admin_id)
    return bool(was_set) and not is_on(tx, keys, admin_id)


def store(tx: Tx, keys: Keys, admin_id: int, secret: str | None) -> None:
    sealed = keys.totp.seal(secret, b"%d" % admin_id) if secret else None
    tx.run("UPDATE admins SET totp_secret = :sealed, totp_step = NULL WHERE id = :id", id=admin_id, sealed=sealed)


def admits(tx: Tx, keys: Keys, admin_id: int, typed: str) -> bool:
    """Whether the admin needs no code, or has typed a fresh one. That uses it up, and all earlier ones."""
    secret = _secret(tx, keys, admin_id)
    if secret is None:
        return True
    code, now = "".join(typed.split()), tx.now // _STEP
    use = "UPDATE admins SET totp_step = :step WHERE id = :id AND coalesce(totp_step, 0) < :step"
    # The phone's clock may be one step out.
    steps = (step for step in (now - 1, now, now + 1) if pyotp.HOTP(secret).verify(code, counter=step))
    return any(tx.run(use, id=admin_id, step=step) for step in steps)
