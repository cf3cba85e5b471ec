"""Admins are not customers: only the command line creates one or sets its password."""

from shopdoor import audit
from shopdoor.accounts import limits, passwords
from shopdoor.database import Tx
from shopdoor.errors import Problem
from shopdoor.home import Home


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
        tx.run("DELETE FROM signins WHERE admin_id = :id", id=admin_id)
        limits.forget_all_guesses(tx, home, "admin", email)
        audit.record(tx, audit.Event.admin_saved, admin_id=admin_id)


def remove_admin(tx: Tx, email: str) -> None:
    admin_id = tx.value("DELETE FROM admins WHERE email = :email RETURNING id", email=email)
    if admin_id is None:
        raise Problem("There is no admin with that address.")
    audit.record(tx, audit.Event.admin_removed, admin_id=admin_id)
