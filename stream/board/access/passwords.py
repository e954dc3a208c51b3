"""Checks passwords against the file of users, and cuts guessing short."""

import asyncio
import hmac
import secrets
import time
from collections import Counter

import structlog
from aiohttp import web

from stream.board.access.users import UserFile, fold_name, is_password

log = structlog.get_logger(__name__)

MAX_FAILURES = 5  # a minute, for one name from one address

_MAX_WAITING = 64


class Passwords:
    def __init__(self, users: UserFile) -> None:
        self._users = users
        self._secret = secrets.token_bytes(32)
        self._proven: dict[str, bytes] = {}  # a program sends its password with every request
        self._failures: Counter[tuple[str | None, str]] = Counter()
        self._failures_since = 0.0
        self._hashing = asyncio.Lock()
        self._waiting = 0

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

    def _is_proven(self, name: str, proof: bytes) -> bool:
        return hmac.compare_digest(self._proven.get(name, b""), proof)

    def _refuse_guessing(self, name: str, address: str | None) -> None:
        if time.monotonic() - self._failures_since > 60:
            self._failures, self._failures_since = Counter(), time.monotonic()
        if self._failures[address, name] >= MAX_FAILURES:
            raise _too_many("Too many wrong passwords. Try again in a minute.")


def _too_many(text: str) -> web.HTTPException:
    return web.HTTPTooManyRequests(text=text, headers={"Retry-After": "60"})
