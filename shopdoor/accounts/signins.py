"""Sign-ins are held on the server, so ending one takes effect on the next request."""

from typing import Literal, NamedTuple

from shopdoor import audit
from shopdoor.accounts import limits, passwords
from shopdoor.audit import Event
from shopdoor.clock import DAY, HOUR
from shopdoor.database import Row, Tx
from shopdoor.home import Home
from shopdoor.keys import Keys, new_token

CUSTOMER_LIFETIME = 30 * DAY
ADMIN_LIFETIME = 8 * HOUR

Realm = Literal["customer", "admin"]
_CREDENTIALS = {
    "customer": "SELECT id, password_hash, imported_cost FROM accounts WHERE email = :email AND state = 'active'",
    "admin": "SELECT id, password_hash FROM admins WHERE email = :email",
}


class Guess(NamedTuple):
    email: str
    password: str
    client: str
    familiar: bool = False  # this browser has known the present password


def familiar_mark(home: Home, realm: Realm, email: str) -> str:
    """For a browser to keep once it has proved itself. A new password makes the old marks worthless."""
    with home.db.read() as tx:
        holder = tx.one(_CREDENTIALS[realm], email=email)
    return home.keys.limit(f"familiar {email.lower()} {holder.password_hash if holder else ''}").hex()


def check_password(home: Home, realm: Realm, form: str, guess: Guess) -> "Row | None":
    """The one place where a typed password is tried: counted first, and hashed outside any transaction."""
    key = limits.guess_key(home, realm, guess.email, familiar=guess.familiar)
    with home.db.write() as tx:
        limits.count_post(tx, home, form, guess.client)
        limits.count_guess(tx, key)
        holder = tx.one(_CREDENTIALS[realm], email=guess.email)
        others = passwords.imported_costs(tx) if realm == "customer" else []
    right = passwords.verify(guess.password, holder.password_hash if holder else None, others)
    with home.db.write() as tx:
        if right:
            limits.forget_guesses(tx, key)
        elif realm == "customer":
            audit.record(tx, Event.sign_in_failed, holder.id if holder else None)
        else:
            audit.record(tx, Event.admin_sign_in_failed, admin_id=holder.id if holder else None)
    return holder if right else None


def still_holds(tx: Tx, realm: Realm, email: str, checked: Row) -> bool:
    """False if the password was reset, or the account disabled, while the hash was being checked."""
    return tx.one(_CREDENTIALS[realm], email=email) == checked


def sign_in_customer(home: Home, guess: Guess) -> str | None:
    """Return the token for the cookie, or None for any kind of failure."""
    account = check_password(home, "customer", "login", guess)
    if account is None:
        return None
    upgraded = passwords.hash_password(guess.password) if account.imported_cost else None
    with home.db.write() as tx:
        if still_holds(tx, "customer", guess.email, account):
            if upgraded:
                store_hash(tx, account.id, upgraded)
            audit.record(tx, Event.signed_in, account.id)
            return start(tx, home.keys, account_id=account.id)
    # After a double click, the other request may have replaced the imported hash first.
    return sign_in_customer(home, guess) if upgraded else None


def sign_in_admin(home: Home, guess: Guess) -> str | None:
    admin = check_password(home, "admin", "admin-login", guess)
    if admin is None:
        return None
    with home.db.write() as tx:
        if not still_holds(tx, "admin", guess.email, admin):
            return None
        audit.record(tx, Event.admin_signed_in, admin_id=admin.id)
        return start(tx, home.keys, admin_id=admin.id)


def store_hash(tx: Tx, account_id: int, password_hash: str) -> None:
    tx.run(
        "UPDATE accounts SET password_hash = :hash, imported_cost = NULL WHERE id = :id",
        id=account_id,
        hash=password_hash,
    )


def start(tx: Tx, keys: Keys, *, account_id: int | None = None, admin_id: int | None = None) -> str:
    token = new_token()
    tx.run(
        "INSERT INTO signins VALUES (:hash, :account, :admin, :now + :lifetime)",
        hash=keys.signin(token),
        account=account_id,
        admin=admin_id,
        lifetime=ADMIN_LIFETIME if admin_id else CUSTOMER_LIFETIME,
    )
    return token


def customer_for(tx: Tx, keys: Keys, token: str) -> "Row | None":
    return tx.one(
        """SELECT id, public_id, email, email_verified, external_id FROM signins JOIN accounts ON id = account_id
           WHERE token_hash = :hash AND expires_at > :now AND state = 'active'""",
        hash=keys.signin(token),
    )


def admin_for(tx: Tx, keys: Keys, token: str) -> "Row | None":
    return tx.one(
        "SELECT id, email FROM signins JOIN admins ON id = admin_id WHERE token_hash = :hash AND expires_at > :now",
        hash=keys.signin(token),
    )


def sign_out(home: Home, token: str) -> None:
    with home.db.write() as tx:
        for ended in tx.all("DELETE FROM signins WHERE token_hash = :hash RETURNING *", hash=home.keys.signin(token)):
            event = Event.admin_signed_out if ended.admin_id else Event.signed_out
            audit.record(tx, event, ended.account_id, admin_id=ended.admin_id)


def end_all(tx: Tx, account_id: int) -> None:
    tx.run("DELETE FROM signins WHERE account_id = :id", id=account_id)
