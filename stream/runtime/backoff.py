"""How long to wait before trying again."""

import random


def backoff_seconds(failures: int, longest: float = 3) -> float:
    """Doubles with each failure in a row. It varies, so that clients do not retry in step."""
    seconds = min(longest, 0.25 * 2.0 ** min(failures, 20))
    return random.uniform(seconds / 2, seconds)
