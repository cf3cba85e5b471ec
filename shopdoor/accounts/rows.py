"""The rows about people. schema.sql explains their columns."""

from typing import Literal

from msgspec import Struct


class Account(Struct, frozen=True):
    id: int
    public_id: str
    email: str
    state: Literal["stranger", "unconfirmed", "active", "disabled"]
    email_verified: bool
    external_id: str | None
    created_at: int
    asked_at: int | None
    terms_accepted_at: int | None = None


class SignedIn(Account, frozen=True):
    expires_at: int = 0  # of the sign-in


class Admin(Struct, frozen=True):
    id: int
    email: str


class Credentials(Struct, frozen=True):
    """Of a customer or an admin. The hash is kept out of the rows that templates see."""

    id: int
    password_hash: str | None
    imported_cost: str | None = None
