"""The file of users: a line for each, with a name and a salted hash of a password."""

import hashlib
import hmac
import re
import secrets
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from alerts.answers import MAX_NAME_LENGTH
from stream.board.access.following import FollowedFile

MIN_PASSWORD_LENGTH = 10

_SCHEME = "scrypt1"  # names the cost parameters in `_derive`
_LINE = re.compile(rf"([^:]+):({_SCHEME}\$[0-9a-f]{{32}}\$[0-9a-f]{{64}})")
_NOBODY = f"{_SCHEME}${'0' * 32}${'0' * 64}"


def hash_password(password: str) -> str:
    if len(password) < MIN_PASSWORD_LENGTH:
        raise ValueError(f"a password needs at least {MIN_PASSWORD_LENGTH} characters")
    return _derive(password, secrets.token_hex(16))


def is_password(password: str, hashed: str | None) -> bool:
    """Takes as long for an unknown user as for a known one."""
    hashed = hashed or _NOBODY
    return hmac.compare_digest(_derive(password, hashed.split("$")[1]), hashed)


def _derive(password: str, salt: str) -> str:
    secret = password.encode(errors="replace")
    key = hashlib.scrypt(secret, salt=bytes.fromhex(salt), n=2**14, r=8, p=5, dklen=32)
    return f"{_SCHEME}${salt}${key.hex()}"


def user_line(name: str, hashed: str) -> str:
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and ":" not in name):
        raise ValueError(f"a name has 1 to {MAX_NAME_LENGTH} characters, and no colon")
    if name != name.strip() or name.startswith("#"):
        raise ValueError("a name cannot start with # or a space, nor end with a space")
    return f"{name}:{hashed}\n"


@lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def find_name(typed: str, names: Collection[str]) -> str | None:
    """Letter case counts only in a file that holds two names which differ in nothing else."""
    if typed in names:
        return typed
    wanted = fold_name(typed)
    alike = [name for name in names if fold_name(name) == wanted]
    return alike[0] if len(alike) == 1 else None


def read_users(path: Path) -> dict[str, str]:
    """Each user's hash. Raises ValueError with the cause, and never with a line's text."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    users = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            if not (match := _LINE.fullmatch(line)):
                raise ValueError(
                    f"line {number} of {path} is not NAME:HASH;"
                    " write it with: python -m stream.board add-user FILE NAME"
                )
            users[match[1]] = match[2]
    return users


class UserFile:
    def __init__(self, path: Path) -> None:
        self._file = FollowedFile[dict[str, str]](path, read_users, {})
        if not self._file.content():
            raise ValueError(f"{path} names no user; add one with python -m stream.board add-user")

    def spelling_of(self, typed: str) -> str | None:
        return find_name(typed, self._file.content())

    def hash_of(self, name: str) -> str | None:
        return self._file.content().get(name)
