"""An intent is what the shop means to tell one account for one purpose, with its link if it has one."""

from typing import NamedTuple

from shopdoor.clock import DAY
from shopdoor.database import Tx
from shopdoor.home import Home
from shopdoor.keys import Keys, new_token
from shopdoor.outbox import attempts, queue
from shopdoor.outbox.rows import LINK_STATES, SIGNUP, Intent, Purpose

_LINK_WORKS = f"state IN {LINK_STATES} AND expires_at > :now AND created_at <= :now + {DAY}"
_ACTIVE = "SELECT * FROM intents WHERE account_id = :account AND purpose = :purpose AND state = 'active'"
# For a query on accounts.
HAS_WORKING_LINK = f"EXISTS (SELECT 1 FROM intents WHERE account_id = accounts.id AND {_LINK_WORKS})"


class Payload(NamedTuple):
    recipient: str
    token: str
    return_to: str = ""


class Request(NamedTuple):
    """What a request brings besides the address."""

    language: str | None = None
    return_to: str = ""  # the shop's page to go back to; the first request for a link decides it
    resend: bool = False  # a press of "Send it again", which is never taken for a double click
    earlier_posts: int = 0  # by this client in this hour; signups from a busy client go last


def by_id(tx: Tx, intent_id: int) -> Intent:
    return tx.rows(Intent, "SELECT * FROM intents WHERE id = :id", id=intent_id)[0]


def address_changes_since(tx: Tx, intent: Intent) -> int:
    """Each change makes one notice, and ids keep their order when the clock steps back. A notice counts itself."""
    count = "SELECT count(*) FROM intents WHERE account_id = :account AND purpose = :notice AND id >= :id"
    return int(tx.value(count, account=intent.account_id, notice=Purpose.ADDRESS_NOTICE, id=intent.id))


def of_account(tx: Tx, account_id: int, limit: int = -1, *, mailed_only: bool = True) -> list[Intent]:
    """The latest request first."""
    select = (
        "SELECT * FROM intents WHERE account_id = :id AND mailed >= :mailed ORDER BY asked_at DESC, id DESC LIMIT :n"
    )
    return tx.rows(Intent, select, id=account_id, mailed=mailed_only, n=limit)


def active(tx: Tx, account_id: int, purpose: Purpose) -> Intent | None:
    return tx.row(Intent, _ACTIVE, account=account_id, purpose=purpose)


def _binding(account_id: int | None, purpose: Purpose, token_hash: bytes | None) -> bytes:
    return f"{account_id} {purpose} ".encode() + (token_hash or b"")


def unseal(tx: Tx, keys: Keys, intent: Intent | None) -> Payload | None:
    """None once the intent is closed, or if another key sealed it."""
    if intent is None:
        return None
    sealed = tx.value("SELECT sealed FROM payloads WHERE intent_id = :id", id=intent.id) or b""
    binding = _binding(intent.account_id, intent.purpose, intent.token_hash)
    text = keys.payload.unseal(sealed[len(keys.label) :], binding)
    return None if text is None else Payload(*text.split(" ", 2))


def mailed_payload(tx: Tx, keys: Keys, account_id: int | None, purpose: Purpose) -> Payload:
    """Of the active link if it is mailed and works, else an empty one, in the same time either way."""
    [(token_hash, sealed, works)] = tx.tuples(
        f"""SELECT token_hash, sealed, max(mailed AND {_LINK_WORKS}) FROM intents JOIN payloads ON intent_id = id
            WHERE account_id = :account AND purpose = :purpose AND state = 'active'""",
        account=account_id,
        purpose=purpose,
    )
    text = keys.payload.unseal((sealed or bytes(80))[len(keys.label) :], _binding(account_id, purpose, token_hash))
    return Payload(*(text if text and works else "  ").split(" ", 2))


def _upsert(
    tx: Tx, home: Home, account_id: int, purpose: Purpose, recipient: str, request: Request, mailed: bool
) -> int:
    keys, token = home.keys, new_token() if purpose.has_link else ""
    token_hash = keys.link(token) if token else None
    intent_id: int = tx.value(
        """INSERT INTO intents (account_id, purpose, generation, token_hash, mailed, priority, earlier_posts,
                                language, due_at, created_at, asked_at, expires_at)
           SELECT :account, :purpose, coalesce(max(generation), 0) + 1, :hash, :mailed, :priority, :posts,
                  :language, :now, :now, :now, :now + :lifetime
           FROM intents WHERE account_id = :account AND purpose = :purpose
           ON CONFLICT (account_id, purpose) WHERE state = 'active' AND token_hash NOT NULL DO UPDATE SET
               asked_at = :now,
               resend_at = iif(:resend, :now, resend_at),
               due_at = iif(mailed >= :mailed AND due_at < :now AND priority < :signup, due_at, :now),
               mailed = max(mailed, :mailed),
               priority = min(priority, :priority),
               earlier_posts = :posts,
               language = coalesce(:language, language),
               token_hash = token_hash  -- rewrites its index, so that a repeat takes as long as a first request
           RETURNING id""",
        account=account_id,
        purpose=purpose,
        hash=token_hash,
        mailed=mailed,
        priority=purpose.priority + (request.earlier_posts if purpose.priority == SIGNUP else 0),
        posts=request.earlier_posts,
        language=request.language,
        resend=request.resend,
        signup=SIGNUP,
        lifetime=purpose.lifetime(home.settings),
    )
    text = f"{recipient} {token} {request.return_to}"
    sealed = keys.label + keys.payload.seal(text, _binding(account_id, purpose, token_hash))
    tx.run("INSERT INTO payloads VALUES (:intent, :sealed) ON CONFLICT DO NOTHING", intent=intent_id, sealed=sealed)
    return intent_id


def ask(
    tx: Tx, home: Home, account_id: int, purpose: Purpose, recipient: str, request: Request, *, mailed: bool
) -> int:
    """Ask for a link. An active intent keeps its link, unless that is in the last tenth of its life or unreadable."""
    stale = tx.row(
        Intent,
        """SELECT intents.* FROM intents LEFT JOIN payloads ON intent_id = id
           WHERE account_id = :account AND purpose = :purpose AND state = 'active'
             AND (10 * (expires_at - :now) <= expires_at - created_at OR substr(sealed, 1, 4) IS NOT :label
                  OR created_at > :future)""",
        future=tx.now + DAY,
        account=account_id,
        purpose=purpose,
        label=home.keys.label,
    )
    if stale and stale.created_at > tx.now + DAY:
        _close(tx, stale.id, "revoked")
    elif stale:
        (expire if stale.expires_at <= tx.now else supersede)(tx, stale.id)
    return _upsert(tx, home, account_id, purpose, recipient, request, mailed)


def notify(tx: Tx, home: Home, account_id: int, purpose: Purpose, recipient: str, language: str | None = None) -> None:
    """A notice supersedes an older one only if that is to the same address."""
    for older in tx.rows(Intent, _ACTIVE, account=account_id, purpose=purpose):
        if (payload := unseal(tx, home.keys, older)) and payload.recipient.lower() == recipient.lower():
            supersede(tx, older.id)
    _upsert(tx, home, account_id, purpose, recipient, Request(language), mailed=True)


def note_opened(tx: Tx, intent_id: int) -> None:
    # An opening follows the attempts on record, even if the clock has stepped back since.
    tx.run(
        """UPDATE intents SET opened_at =
               max(:now, (SELECT coalesce(max(started_at), 0) + 1 FROM attempts WHERE intent_id = :id))
           WHERE id = :id""",
        id=intent_id,
    )
    if attempts.settle_by_link(tx, intent_id):
        queue.wake(tx, intent_id)


def _close(tx: Tx, intent_id: int, state: str, expected: str = "state = 'active'") -> bool:
    update = f"""UPDATE intents SET state = :state, closed_at = max(:now, created_at), due_at = NULL
                 WHERE id = :id AND ({expected})"""
    closed = tx.run(update, id=intent_id, state=state)
    attempts.settle_by_link(tx, intent_id)
    return bool(closed)


def use(tx: Tx, intent_id: int) -> bool:
    """Of any number of callers, one gets True."""
    return _close(tx, intent_id, "used", _LINK_WORKS)


def supersede(tx: Tx, intent_id: int) -> None:
    _close(tx, intent_id, "superseded")


def expire(tx: Tx, intent_id: int) -> None:
    unsent = """SELECT mailed AND due_at NOT NULL AND token_hash NOT NULL AND NOT EXISTS
                (SELECT 1 FROM attempts WHERE intent_id = :id AND +outcome <> 'not_sent') FROM intents WHERE id = :id"""
    _close(tx, intent_id, "unsent" if tx.value(unsent, id=intent_id) else "expired")


def finish_notice(tx: Tx, intent_id: int) -> None:
    _close(tx, intent_id, "done")


def give_up_unreadable(tx: Tx, intent_id: int) -> None:
    _close(tx, intent_id, "unreadable")


def _revoke(tx: Tx, which: str, **values: object) -> None:
    still_open = f"state = 'active' OR ({_LINK_WORKS})"
    for intent_id in tx.column(f"SELECT id FROM intents WHERE {which} AND ({still_open})", **values):
        _close(tx, intent_id, "revoked", still_open)


def revoke_links(tx: Tx, account_id: int, purpose: Purpose | None = None) -> None:
    """End an account's links, or those for one purpose. Its notices still go out."""
    which = "account_id = :account AND token_hash IS NOT NULL AND purpose = coalesce(:purpose, purpose)"
    _revoke(tx, which, account=account_id, purpose=purpose)


def revoke_account(tx: Tx, account_id: int) -> None:
    """End all its links and mail, and delete the intents that were never mailed."""
    _revoke(tx, "account_id = :account", account=account_id)
    tx.run("DELETE FROM intents WHERE account_id = :account AND NOT mailed", account=account_id)


def revoke_everything(tx: Tx) -> None:
    _revoke(tx, "true")


def revoke_future_links(tx: Tx) -> None:
    """A link that was made while the clock ran over a day ahead would outlive its lifetime."""
    ahead = f"SELECT id FROM intents WHERE +token_hash NOT NULL AND created_at > :now + {DAY}"  # "+": not by that index
    for intent_id in tx.column(f"{ahead} AND state = 'active' UNION ALL {ahead} AND closed_at > :now"):
        _close(tx, intent_id, "revoked", f"state IN {LINK_STATES}")


def purge(tx: Tx, closed_before: int, limit: int) -> int:
    """Their attempts and resolutions go with them."""
    return tx.delete_some("intents", f"closed_at < :before AND NOT ({_LINK_WORKS})", limit, before=closed_before)
