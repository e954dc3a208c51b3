"""Which stays are held out. It depends on the id alone, so every command agrees on it."""

from hashlib import sha256

TEST_PERCENT = 15


def _draw(encounter_id: str) -> int:
    return int.from_bytes(sha256(encounter_id.encode()).digest()[:8])


def is_test(encounter_id: str) -> bool:
    return _draw(encounter_id) % 100 < TEST_PERCENT


def fold_of(encounter_id: str, folds: int) -> int:
    """A stay's cross-validation fold, independent of `is_test`."""
    return _draw(encounter_id) // 100 % folds
