"""`python -m stream.board`: keeps the file of users, and searches the access log."""

import asyncio
import fcntl
import getpass
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from stream.board.access.users import find_name, hash_password, read_users, user_line

_FIRST_USER = "nurse"

app = typer.Typer(
    help="Keep the file of people who may sign in to the ward board, and search its access log.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def add_user(file: Path, name: str) -> None:
    """Add a user, or change a password. It is asked for, or read from standard input."""
    if not sys.stdin.isatty():
        password = sys.stdin.readline().rstrip("\r\n")
    elif (password := getpass.getpass()) != getpass.getpass("Again: "):
        sys.exit("The two passwords differ.")
    with _editing(file) as users:
        known = find_name(name, users)
        users[known or name] = hash_password(password)
    replaced = (
        f"{known} was a user already: the password is replaced, and their sign-ins are ended."
    )
    print(replaced if known else f"{name} can sign in.")


@app.command()
def remove_user(file: Path, name: str) -> None:
    """Remove a user, and so sign them out everywhere."""
    with _editing(file) as users:
        if users.pop(find_name(name, users) or name, None) is None:
            raise ValueError("it has no such user")
    print(f"{name} is removed.")


@app.command()
def first_user(file: Path) -> None:
    """If FILE has no user, add "nurse", with a new password saved in FILE.first-password."""
    saved = file.with_name(f"{file.name}.first-password")
    with _editing(file) as users:
        if users:
            return
        password = secrets.token_urlsafe(12)
        _write_privately(saved, f"{password}\n")
        users[_FIRST_USER] = hash_password(password)
    print(f"Sign in to the board as {_FIRST_USER}. The password is in {saved}.")


@app.command()
def access_log(
    patient: Annotated[str, typer.Option(help="A patient's id, or an encounter's.")] = "",
    user: Annotated[str, typer.Option(help="A name, or an OpenID subject.")] = "",
    days: Annotated[int, typer.Option(min=1, help="How far back to look.")] = 30,
) -> None:
    """Print who saw or answered for whom, as JSON lines. They are not sorted."""
    from stream.board.access.archive import AccessArchive, Search
    from stream.runtime.access_log import encode_access
    from stream.runtime.errors import StoreUnavailableError
    from stream.runtime.kafka import KAFKA_ERRORS
    from stream.runtime.settings import Settings, read_settings

    archive = AccessArchive(read_settings(Settings))

    async def print_entries() -> None:
        async for entry in archive.search(Search(patient, user, days)):
            sys.stdout.buffer.write(encode_access(entry) + b"\n")

    try:
        asyncio.run(print_entries())
    except StoreUnavailableError as error:
        sys.exit(f"Cannot reach Redis ({error}). Check SEPSIS_REDIS.")
    except KAFKA_ERRORS as error:
        sys.exit(f"Cannot read the access topic ({type(error).__name__}). Check SEPSIS_KAFKA.")


@contextmanager
def _editing(file: Path) -> Iterator[dict[str, str]]:
    try:
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # containers that share a volume start together
            before = read_users(file) if file.exists() else {}
            yield (users := dict(before))
            if users != before:
                _write_privately(file, "".join(user_line(*user) for user in users.items()))
        finally:
            os.close(folder)
    except OSError as error:
        sys.exit(f"Cannot change {file}: {error.strerror}.")
    except ValueError as error:
        sys.exit(f"Cannot change {file}: {error}.")


def _write_privately(path: Path, text: str) -> None:
    """In place, since a container that has the file mounted would not see a replacement."""
    path.touch(0o600)
    path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    app()
