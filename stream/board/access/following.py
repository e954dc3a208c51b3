"""A file that is read again when it changes, so that granting or ending access needs no restart."""

from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import structlog

log = structlog.get_logger(__name__)

_T = TypeVar("_T")


class FollowedFile(Generic[_T]):
    def __init__(self, path: Path, read: Callable[[Path], _T], nobody: _T) -> None:
        """`read` raises ValueError. Later on, a file that it refuses counts as `nobody`."""
        self._path, self._read, self._nobody = path, read, nobody
        self._stamp = self._current_stamp()
        self._content = read(path)

    def content(self) -> _T:
        if (stamp := self._current_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._content = self._read(self._path)
            except ValueError as error:
                self._content = self._nobody
                log.error("cannot_read_board_users", cause=str(error), effect="nobody is let in")
        return self._content

    def _current_stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_ctime_ns, status.st_size
