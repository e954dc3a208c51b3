"""Who is asking: passwords, and sign-ins that every worker honours."""

import asyncio
import contextlib
import hmac
import secrets
import time
from collections import Counter
from hashlib import sha256

import structlog
from aiohttp import web

from stream.board.access.users import UserFile, fold_name, is_password
from stream.board.threads import ask
from stream.runtime.errors import StoreUnavailableError
from stream.store.sessions import SessionStore

log = structlog.get_logger(__name__)

SESSION_SECONDS = 13 * 3600  # a long shift and its handover
MAX_FAILURES = 5  # a minute, for one name from one address

_MAX_WAITING = 64


class Accounts:
    def __init__(self, users: UserFile, sessions: SessionStore) -> None:
        self._users = users
        self._sessions = sessions
        self._secret = secrets.token_bytes(32)
        self._proven: dict[str, bytes] = {}  # a program sends its password with every request
        self._failures: Counter[tuple[str | None, str]] = Counter()
        self._failures_since = 0.0
        self._hashing = asyncio.Lock()
        self._waiting = 0
        self._signed_out: set[str] = set()  # digests that Redis has yet to forget

    async def check(self, typed: str, password: str, address: str | None) -> str | None:
        """The user's name as the file spells it, if the password is right."""
        name = self._users.spelling_of(typed) or fold_name(typed)
        hashed = self._users.hash_of(name)
        proof = hmac.digest(self._secret, f"{hashed} {password}".encode(errors="replace"), "sha256")
        self._refuse_guessing(name, address)
        if self._is_proven(name, proof):
            return name
        if self._waiting >= _MAX_WAITING:
            raise _too_many("Too many people are signing in. Try again in a minute.")
        self._waiting += 1
        try:
            async with self._hashing:
                self._refuse_guessing(name, address)
                if self._is_proven(name, proof) or await asyncio.to_thread(
                    is_password, password, hashed
                ):
                    self._proven[name] = proof
                    return name
                self._failures[address, name] += 1
        finally:
            self._waiting -= 1
        log.warning("board_sign_in_failed", address=address)
        return None

    async def sign_in(self, name: str) -> str:
        """A new session's token. Redis holds only its digest."""
        token, holder = secrets.token_urlsafe(32), self._holder(name)
        await ask(self._sessions.open, _digest(token), holder, SESSION_SECONDS)
        return token

    async def sign_out(self, token: str) -> None:
        self._signed_out.add(_digest(token))
        await self.finish_sign_outs()

    async def finish_sign_outs(self) -> None:
        """A sign-out holds at once on this worker, and on the others when Redis has heard of it."""
        with contextlib.suppress(StoreUnavailableError):
            for digest in list(self._signed_out):
                await ask(self._sessions.close, digest)
                self._signed_out.discard(digest)

    async def signed_in(self, token: str) -> str | None:
        if _digest(token) in self._signed_out:
            return None
        holder = await ask(self._sessions.holder, _digest(token))
        if holder is None:
            return None
        name = holder.decode().partition(":")[0]
        return name if holder == self._holder(name) and self._users.hash_of(name) else None

    def _holder(self, name: str) -> bytes:
        """Tied to the password, so that changing it ends the user's sessions."""
        return f"{name}:{_digest(self._users.hash_of(name) or '')}".encode()

    def _is_proven(self, name: str, proof: bytes) -> bool:
        return hmac.compare_digest(self._proven.get(name, b""), proof)

    def _refuse_guessing(self, name: str, address: str | None) -> None:
        if time.monotonic() - self._failures_since > 60:
            self._failures, self._failures_since = Counter(), time.monotonic()
        if self._failures[address, name] >= MAX_FAILURES:
            raise _too_many("Too many wrong passwords. Try again in a minute.")


def _too_many(text: str) -> web.HTTPException:
    return web.HTTPTooManyRequests(text=text, headers={"Retry-After": "60"})


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()
