"""Finding words in the names that hospitals give to specimens, sites, drugs and orders."""

import re
from collections.abc import Iterable


def any_of(terms: str) -> re.Pattern[str]:
    """Finds one of these as a whole word. A star stands for any letters, _ for a gap."""
    choices = terms.replace("*", r"\w*").replace("_", r"\W+").split()
    return re.compile(rf"\b(?:{'|'.join(choices)})\b", re.IGNORECASE)


_UNSTATED = any_of("xxx unk unknown unspecified not_specified none null na n_a specimen sample")


def stated_text(texts: Iterable[str]) -> str:
    """Codes and names as one text to search, without those that only say "unknown"."""
    stripped = (text[:200].strip().replace("_", " ") for text in texts)
    return " | ".join(text for text in stripped if text and not _UNSTATED.fullmatch(text))
