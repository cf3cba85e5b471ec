"""Addresses that were erased or given up, as fingerprints, so that an import does not bring them back.

A fingerprint is a random salt and the address's HMAC under it. The home's secret is not used, because the list must
outlast a new key and a restore on another machine.
"""

import hmac
import secrets
from collections.abc import Callable, Iterable

from shopdoor.database import Tx

_SALT = 16  # bytes


def _fingerprint(salt: bytes, email: str) -> bytes:
    return salt + hmac.digest(salt, email.lower().encode(), "sha256")[:16]


def remember(tx: Tx, email: str) -> None:
    any_earlier = tx.value("SELECT fingerprint FROM former_addresses LIMIT 1")
    add(tx, [_fingerprint(any_earlier[:_SALT] if any_earlier else secrets.token_bytes(_SALT), email)])


def fingerprints(tx: Tx) -> list[bytes]:
    return tx.column("SELECT fingerprint FROM former_addresses")


def add(tx: Tx, new: Iterable[bytes]) -> None:
    tx.run_many("INSERT INTO former_addresses VALUES (:each) ON CONFLICT DO NOTHING", [{"each": each} for each in new])


def matcher(tx: Tx) -> Callable[[str], bool]:
    """Tells whether an address is on the list. A restore can leave the list with more than one salt."""
    known = set(fingerprints(tx))
    salts = {fingerprint[:_SALT] for fingerprint in known}
    return lambda email: any(_fingerprint(salt, email) in known for salt in salts)
