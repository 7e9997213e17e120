"""API keys and the status page's sessions. Only their digests are stored."""

import hashlib
import hmac
import re
import secrets
from datetime import datetime
from typing import NamedTuple

from headrace.base.errors import BadRequest, NotFound
from headrace.base.ids import is_id, new_id
from headrace.base.settings import Settings
from headrace.storage.postgres.database import Database

SESSION_SECONDS = 7 * 86400
_IS_LIVE = f"created_at > now() - interval '{SESSION_SECONDS} s'"


class Caller(NamedTuple):
    owner: str
    admin: bool

    @property
    def scope(self) -> str | None:
        """The only owner whose jobs and files this caller sees. None for an admin, who sees every owner's."""
        return None if self.admin else self.owner

    def sees(self, owner: str) -> bool:
        return self.admin or owner == self.owner


class Key(NamedTuple):
    id: str
    owner: str
    admin: bool
    created_at: datetime
    revoked_at: datetime | None


OPERATOR = Caller("admin", admin=True)


def digest(secret: str) -> bytes:
    # Keys are long and random, so a fast hash is enough.
    return hashlib.sha256(secret.encode("utf-8", "surrogatepass")).digest()


def create(db: Database, owner: str, *, admin: bool = False) -> tuple[str, str]:
    """Make a key, and return its id and its secret."""
    if not re.fullmatch(r"[\w.@+-]{1,100}", owner):
        raise BadRequest("An owner's name is 1 to 100 letters, digits, or any of . @ + - _")
    key_id, secret = new_id("key_"), f"hr-{secrets.token_hex(24)}"
    statement = "INSERT INTO keys (id, digest, owner, admin) VALUES (:id, :digest, :owner, :admin)"
    db.execute(statement, id=key_id, digest=digest(secret), owner=owner, admin=admin)
    return key_id, secret


def listed(db: Database) -> list[Key]:
    return db.fetch(Key, "SELECT id, owner, admin, created_at, revoked_at FROM keys ORDER BY id")


def revoke(db: Database, key_id: str) -> None:
    statement = "UPDATE keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = :id RETURNING id"
    if not is_id(key_id) or not db.fetch(str, statement, id=key_id):
        raise NotFound("No key has that id. `headrace keys list` shows the ids.")


def caller_of(db: Database, settings: Settings, key_digest: bytes) -> Caller | None:
    if settings.api_key and hmac.compare_digest(key_digest, digest(settings.api_key)):
        return OPERATOR
    statement = "SELECT owner, admin FROM keys WHERE digest = :d AND revoked_at IS NULL"
    return db.fetch_first(Caller, statement, d=key_digest)


def open_session(db: Database, key_digest: bytes) -> str:
    token = secrets.token_urlsafe(32)
    db.execute("INSERT INTO sessions (digest, key_digest) VALUES (:d, :key)", d=digest(token), key=key_digest)
    return token


def session_key(db: Database, token: str) -> bytes | None:
    """The digest of the API key that opened a live session."""
    return db.fetch_first(bytes, f"SELECT key_digest FROM sessions WHERE digest = :d AND {_IS_LIVE}", d=digest(token))


def close_session(db: Database, token: str) -> bytes | None:
    """End a live session, and return the digest of its API key."""
    statement = f"DELETE FROM sessions WHERE digest = :d AND {_IS_LIVE} RETURNING key_digest"
    return db.fetch_first(bytes, statement, d=digest(token))


def forget_old_sessions(db: Database) -> None:
    db.execute(f"DELETE FROM sessions WHERE NOT {_IS_LIVE}")
