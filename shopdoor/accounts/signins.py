"""Sign-ins are held on the server, so ending one takes effect on the next request."""

from typing import Literal, NamedTuple

from shopdoor import audit
from shopdoor.accounts import limits, passwords
from shopdoor.accounts.rows import Admin, Credentials, SignedIn
from shopdoor.audit import Event
from shopdoor.clock import DAY, HOUR
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.keys import Keys, new_token

CUSTOMER_LIFETIME = 30 * DAY
ADMIN_LIFETIME = 8 * HOUR

Realm = Literal["customer", "admin"]
_LIVE = "FROM signins WHERE token_hash = :hash AND expires_at > :now"
_CREDENTIALS = {
    "customer": "SELECT id, password_hash, imported_cost FROM accounts WHERE email = :email AND state = 'active'",
    "admin": "SELECT id, password_hash FROM admins WHERE email = :email AND password_hash NOT NULL",
}


class Guess(NamedTuple):
    email: str
    password: str
    client: str
    known_browser: bool = False  # this browser has known the present password


def browser_mark(home: Home, realm: Realm, email: str) -> str:
    """For a browser to keep once it has known the password. A new password makes the old marks worthless."""
    with home.db.read() as tx:
        holder = tx.row(Credentials, _CREDENTIALS[realm], email=email)
    return home.keys.limit(f"familiar {email.lower()} {holder.password_hash if holder else ''}").hex()


def check_password(home: Home, realm: Realm, form: str, guess: Guess) -> Credentials | None:
    """The one place where a typed password is tried: counted first, and hashed outside any transaction."""
    key = limits.guess_key(home, realm, guess.email, known_browser=guess.known_browser)
    with home.db.write() as tx:
        if not guess.known_browser:  # so that nobody at the same IP address can keep it out
            limits.count_post(tx, home, form, guess.client)
        limits.count_guess(tx, key)
        holder = tx.row(Credentials, _CREDENTIALS[realm], email=guess.email)
        others = passwords.imported_costs(tx) if realm == "customer" else []
    right = passwords.verify(guess.password, holder.password_hash if holder else None, others)
    with home.db.write() as tx:
        if right:
            limits.forget_guesses(tx, key)
            if not guess.known_browser:  # many customers may share one office's address
                limits.refund(tx, home, f"post {form} {guess.client}")
        elif realm == "customer":
            audit.record(tx, Event.sign_in_failed, holder.id if holder else None)
        else:
            audit.record(tx, Event.admin_sign_in_failed, admin_id=holder.id if holder else None)
    return holder if right else None


def sign_in(home: Home, guess: Guess) -> str | None:
    """Return the token for a customer's cookie, or None for any kind of failure."""
    holder = check_password(home, "customer", "customer login", guess)
    if holder is None:
        return None
    upgraded = passwords.hash_password(guess.password) if holder.imported_cost else None
    with home.db.write() as tx:
        # The password may have been reset, or the account disabled, while the hash was being checked.
        if tx.row(Credentials, _CREDENTIALS["customer"], email=guess.email) == holder:
            if upgraded:
                store_hash(tx, holder.id, upgraded)
            audit.record(tx, Event.signed_in, holder.id)
            return start(tx, home.keys, account_id=holder.id)
    # After a double click, the other request may have replaced the imported hash first.
    return sign_in(home, guess) if upgraded else None


def store_hash(tx: Tx, account_id: int, password_hash: str) -> None:
    update = "UPDATE accounts SET password_hash = :hash, imported_cost = NULL WHERE id = :id"
    tx.run(update, id=account_id, hash=password_hash)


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


def customer_for(tx: Tx, keys: Keys, token: str) -> SignedIn | None:
    signin = f"SELECT account_id AS id, expires_at {_LIVE}"
    select = f"SELECT * FROM ({signin}) JOIN accounts USING (id) WHERE state = 'active'"
    return tx.row(SignedIn, select, hash=keys.signin(token))


def admin_for(tx: Tx, keys: Keys, token: str) -> Admin | None:
    return tx.row(Admin, f"SELECT * FROM admins WHERE id = (SELECT admin_id {_LIVE})", hash=keys.signin(token))


def sign_out(home: Home, token: str, *, everywhere: bool = False) -> None:
    with home.db.write() as tx:
        end = "DELETE FROM signins WHERE token_hash = :hash RETURNING account_id, admin_id"
        for account_id, admin_id in list(tx.tuples(end, hash=home.keys.signin(token))):
            if everywhere:
                end_all(tx, account_id)
            event = Event.signed_out_everywhere if everywhere else Event.signed_out
            audit.record(tx, Event.admin_signed_out if admin_id else event, account_id, admin_id=admin_id)


def end_all(tx: Tx, account_id: int | None = None, *, admin_id: int | None = None) -> None:
    tx.run(f"DELETE FROM signins WHERE {'admin_id' if admin_id else 'account_id'} = :id", id=admin_id or account_id)


def end_future(tx: Tx) -> None:
    """One that began while the clock ran over a day ahead would outlive its lifetime by as much."""
    began = f"expires_at - iif(admin_id, {ADMIN_LIFETIME}, {CUSTOMER_LIFETIME})"
    tx.run(f"DELETE FROM signins WHERE {began} > :now + {DAY}")
