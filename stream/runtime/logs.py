"""JSON logs that hold no patient data, and stay sparse during an outage."""

import contextlib
import logging
import sys
import time
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict

REPEAT_SECONDS = 30


def configure_logs() -> None:
    """Send our own and our libraries' logs to standard error, one JSON object a line."""
    structlog.configure(
        processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler(sys.__stderr__)
    handler.addFilter(_DropRepeats())
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.add_logger_name,
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper("iso"),
                _withhold_values,
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.JSONRenderer(),
            ],
            pass_foreign_args=True,
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # Libraries stay at warning level whatever was asked for: below it they print payloads.
    for package in ("bridge", "model", "replay", "stream"):
        logging.getLogger(package).setLevel(logging.INFO)
    logging.getLogger("stream.app").setLevel(logging.WARNING)  # Faust logs under this name


def _withhold_values(_: Any, __: str, entry: EventDict) -> EventDict:
    """An exception's text and a library's arguments may quote a message: keep only their kinds."""
    if isinstance(arguments := entry.pop("positional_args", None), tuple) and arguments:
        template = str(entry["_record"].msg)
        entry["event"] = template
        with contextlib.suppress(TypeError, ValueError):
            entry["event"] = template % tuple(map(_harmless, arguments))
    error = entry.pop("exc_info", None)
    if error is True:
        error = sys.exc_info()
    if isinstance(error, tuple):
        error = error[1]
    if isinstance(error, BaseException):
        entry["error"] = type(error).__name__
        frames = traceback.extract_tb(error.__traceback__)
        entry["where"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return entry


def _harmless(argument: object) -> object:
    if isinstance(argument, BaseException):
        return type(argument).__name__
    return argument if isinstance(argument, int | float) else "..."


class _DropRepeats(logging.Filter):
    """Lets a warning or error from one line of code through once in a while."""

    def __init__(self) -> None:
        super().__init__()
        self._last_seen: dict[object, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        event = record.msg.get("event") if isinstance(record.msg, dict) else None
        key, now = (record.pathname, record.lineno, event), time.monotonic()
        if now - self._last_seen.get(key, -REPEAT_SECONDS) < REPEAT_SECONDS:
            return False
        self._last_seen[key] = now
        return True
