"""Whether readings are too old to page on, because newer ones are on their way or long overdue."""

from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS

TIMELY_MS = HOUR_MS
OLD_MS = 4 * HOUR_MS
_LATE_RESULT_MS = 12 * HOUR_MS
# A feed that is still late after this long is not catching up. Its readings are all there is.
_CATCH_UP_MS = 30 * MINUTE_MS


def follow_backlog(
    since_ms: int | None, vitals_ms: int, previous_ms: int | None, now_ms: int
) -> int | None:
    """Since when vital signs have been arriving hours late, if they are, given a newer set."""
    if since_ms is None and now_ms - vitals_ms <= OLD_MS:
        return None
    # It has caught up once no further set can be due, given how often they are taken.
    interval_ms = vitals_ms - (previous_ms or vitals_ms)
    if now_ms - vitals_ms <= min(max(interval_ms - 1, TIMELY_MS), OLD_MS):
        return None
    return now_ms if since_ms is None else since_ms


def is_too_old(since_ms: int | None, age_ms: int, now_ms: int, just_arrived: bool) -> bool:
    """`just_arrived` says that the event in hand brought one of the readings."""
    if since_ms is None:
        return age_ms > (_LATE_RESULT_MS if just_arrived else OLD_MS)
    return now_ms - since_ms < _CATCH_UP_MS or age_ms > DAY_MS
