"""Sign-ins that every worker honours, whether by a password or by single sign-on."""

import contextlib
import secrets
from hashlib import sha256

import msgspec

from stream.board.access.roles import Identity
from stream.board.access.users import UserFile
from stream.board.threads import ask
from stream.runtime.errors import StoreUnavailableError
from stream.store.sessions import SessionStore

SESSION_SECONDS = 13 * 3600  # a long shift and its handover

# Redis holds NAME:DIGEST for a user of the file, or this and an identity. No name starts with it.
_FROM_PROVIDER = b"#"


class Sessions:
    def __init__(self, store: SessionStore, users: UserFile | None, has_provider: bool) -> None:
        self._store, self._users, self._has_provider = store, users, has_provider
        self._signed_out: set[str] = set()  # digests that Redis has yet to forget

    async def open(self, identity: Identity) -> str:
        """A new session's token. Redis holds only its digest."""
        token, holder = secrets.token_urlsafe(32), self._holder(identity)
        assert holder is not None
        await ask(self._store.open, _digest(token), holder, SESSION_SECONDS)
        return token

    async def identify(self, token: str) -> Identity | None:
        if _digest(token) in self._signed_out:
            return None
        if (holder := await ask(self._store.holder, _digest(token))) is None:
            return None
        if holder.startswith(_FROM_PROVIDER):
            identity = msgspec.json.decode(holder[1:], type=Identity)
        else:
            identity = Identity(holder.decode().partition(":")[0])
        return identity if holder == self._holder(identity) else None

    async def prolong(self, token: str) -> None:
        await ask(self._store.prolong, _digest(token), SESSION_SECONDS)

    async def close(self, token: str) -> None:
        self._signed_out.add(_digest(token))
        await self.finish_closing()

    async def finish_closing(self) -> None:
        """A sign-out holds at once on this worker, and on the others when Redis has heard of it."""
        with contextlib.suppress(StoreUnavailableError):
            for digest in list(self._signed_out):
                await ask(self._store.close, digest)
                self._signed_out.discard(digest)

    def _holder(self, identity: Identity) -> bytes | None:
        """Tied to the password, so that changing it ends the user's sessions."""
        if identity.subject is not None:
            return _FROM_PROVIDER + msgspec.json.encode(identity) if self._has_provider else None
        hashed = self._users.hash_of(identity.name) if self._users else None
        return f"{identity.name}:{_digest(hashed)}".encode() if hashed else None


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()
