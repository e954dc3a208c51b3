"""Time inside the engine: whole milliseconds since 1970, UTC."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from time import time_ns

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

HORIZON_HOURS = 4  # a risk is that of onset within this long

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_ms(time: datetime) -> int:
    return round(time.timestamp() * 1000)


@lru_cache(maxsize=1024)  # an alert gives the same few times over and over
def to_datetime(time_ms: int) -> datetime:
    return _EPOCH + time_ms * _MILLISECOND


def expiry_seconds(days: float) -> int:
    """A retention as Redis takes it: whole seconds, and never none."""
    return max(1, round(days * DAY_MS / 1000))


def now_ms() -> int:
    return time_ns() // 1_000_000
