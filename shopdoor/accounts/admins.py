"""Admins are not customers: only the command line creates one, sets its password or resets its second factor."""

import pyotp

from shopdoor import audit
from shopdoor.accounts import limits, passwords, signins
from shopdoor.audit import Event
from shopdoor.clock import SECOND
from shopdoor.database import Tx
from shopdoor.errors import Problem
from shopdoor.home import Home
from shopdoor.keys import Keys

_STEP = 30 * SECOND  # of a second factor's codes


def save_admin(home: Home, email: str, password: str) -> None:
    """Add an admin, or give one a new password and end their sign-ins."""
    passwords.check_new_password(password, home.settings, email)
    password_hash = passwords.hash_password(password)
    with home.db.write() as tx:
        admin_id = tx.value(
            """INSERT INTO admins (email, password_hash) VALUES (:email, :hash)
               ON CONFLICT DO UPDATE SET password_hash = :hash RETURNING id""",
            email=email,
            hash=password_hash,
        )
        signins.end_all(tx, admin_id=admin_id)
        limits.forget_all_guesses(tx, home, "admin", email)
        limits.forget_guesses(tx, _code_guesses(home, email))
        audit.record(tx, Event.admin_saved, admin_id=admin_id)


def remove_admin(tx: Tx, email: str) -> None:
    """The row stays, so that the audit trail keeps the name."""
    admin_id = _id_of(tx, email)
    tx.run("UPDATE admins SET password_hash = NULL, totp_secret = NULL WHERE id = :id", id=admin_id)
    signins.end_all(tx, admin_id=admin_id)
    audit.record(tx, Event.admin_removed, admin_id=admin_id)


def sign_in(home: Home, guess: signins.Guess, code: str) -> str | None:
    """Return the token for the cookie, or None for any kind of failure."""
    admin = signins.check_password(home, "admin", "admin login", guess)
    if admin is None:
        return None
    with home.db.write() as tx:
        if tx.value("SELECT password_hash FROM admins WHERE id = :id", id=admin.id) != admin.password_hash:
            return None  # it was changed, or the admin removed, while it was being checked
        limits.count_guess(tx, _code_guesses(home, guess.email))
        if not passes_second_factor(tx, home.keys, admin.id, code):
            audit.record(tx, Event.admin_sign_in_failed, admin_id=admin.id)
            return None
        limits.forget_guesses(tx, _code_guesses(home, guess.email))
        audit.record(tx, Event.admin_signed_in, admin_id=admin.id)
        return signins.start(tx, home.keys, admin_id=admin.id)


def turn_on_second_factor(tx: Tx, home: Home, signin: str, secret: str, code: str) -> str:
    """Return a fresh sign-in for this browser; all others end. Raises Problem, on which the caller rolls back."""
    admin = signins.admin_for(tx, home.keys, signin)
    if admin is None:
        raise Problem("You were signed out meanwhile. Sign in again.")
    store_second_factor(tx, home.keys, admin.id, secret)
    if not passes_second_factor(tx, home.keys, admin.id, code):
        raise Problem("Enter the code that the app shows now. If it fails again, scan this page's code afresh.")
    signins.end_all(tx, admin_id=admin.id)
    audit.record(tx, Event.second_factor_set, admin_id=admin.id)
    return signins.start(tx, home.keys, admin_id=admin.id)


def reset_second_factor(tx: Tx, home: Home, email: str) -> None:
    """The sign-ins end too, since one may be on the lost phone."""
    admin_id = _id_of(tx, email)
    store_second_factor(tx, home.keys, admin_id, None)
    signins.end_all(tx, admin_id=admin_id)
    limits.forget_guesses(tx, _code_guesses(home, email))
    audit.record(tx, Event.second_factor_reset, admin_id=admin_id)


def _code_guesses(home: Home, email: str) -> bytes:
    """Counted apart from passwords, whose count a right password clears."""
    return limits.guess_key(home, "admin code", email)


def _id_of(tx: Tx, email: str) -> int:
    admin_id = tx.value("SELECT id FROM admins WHERE email = :email AND password_hash NOT NULL", email=email)
    if admin_id is None:
        raise Problem("There is no admin with that address.")
    return int(admin_id)


def provisioning_uri(secret: str, email: str, shop_name: str) -> str:
    return pyotp.TOTP(secret).provisioning_uri(email, issuer_name=shop_name.replace(":", " "))


def _secret(tx: Tx, keys: Keys, admin_id: int) -> str | None:
    """One that another key sealed counts as none, so that a lost key locks nobody out."""
    sealed = tx.value("SELECT totp_secret FROM admins WHERE id = :id", id=admin_id)
    return keys.totp.unseal(sealed, b"%d" % admin_id) if sealed else None


def has_second_factor(tx: Tx, keys: Keys, admin_id: int) -> bool:
    return _secret(tx, keys, admin_id) is not None


def lost_second_factor(tx: Tx, keys: Keys, admin_id: int) -> bool:
    """It is off only because the key that sealed it is gone."""
    was_set = tx.value("SELECT totp_secret NOT NULL FROM admins WHERE id = :id", id=admin_id)
    return bool(was_set) and not has_second_factor(tx, keys, admin_id)


def store_second_factor(tx: Tx, keys: Keys, admin_id: int, secret: str | None) -> None:
    sealed = keys.totp.seal(secret, b"%d" % admin_id) if secret else None
    tx.run("UPDATE admins SET totp_secret = :sealed, totp_step = NULL WHERE id = :id", id=admin_id, sealed=sealed)


def passes_second_factor(tx: Tx, keys: Keys, admin_id: int, typed: str) -> bool:
    """Whether the admin needs no code, or has typed a fresh one. That uses it up, and all earlier ones."""
    secret = _secret(tx, keys, admin_id)
    if secret is None:
        return True
    code, now = "".join(typed.split()), tx.now // _STEP
    use = "UPDATE admins SET totp_step = :step WHERE id = :id AND coalesce(totp_step, 0) < :step"
    # The phone's clock may be one step out.
    steps = (step for step in (now - 1, now, now + 1) if pyotp.HOTP(secret).verify(code, counter=step))
    return any(tx.run(use, id=admin_id, step=step) for step in steps)
