"""Care events in a table: a number, the name of a drug or a specimen, or both."""

import re

from chart.messages import MAX_TEXT_LENGTH
from chart.terminology import ANSWERS, answer_key
from chart.variables import BY_NAME, VARIABLES

ACTS = frozenset({"Antibiotic", "BloodCulture", "Culture"})  # to name one says that it was done
# These keep their text, which tells two drugs or two drains of one time apart.
NAMED = frozenset({"UrineOutput", *(variable.name for variable in VARIABLES if variable.care)})
VOLUME_IDS = [BY_NAME[name].id for name in ("Fluids", "UrineOutput")]

_NOT_DONE = re.compile(
    r"\b(not|no|none|held|hold|withheld|refused|declined|omitted|missed|cancell?ed|ordered|due"
    r"|pending|planned|scheduled|unknown)\b(?! growth)",
    re.IGNORECASE,
)


def value_and_text(
    name: str, cell: str | float, text: str | None
) -> tuple[str | float, str | None]:
    """A cell such as "ceftriaxone 2 g" is the text of an act, whose value is then 1."""
    if name in ACTS and isinstance(cell, str) and not _is_a_value(name, cell):
        if _NOT_DONE.search(cell):
            return 0, None
        cell, text = 1, text or str(cell)
    if name not in NAMED or not text or text == cell or _is_a_value(name, text):
        return cell, None
    return cell, text[:MAX_TEXT_LENGTH]


def _is_a_value(name: str, cell: str) -> bool:
    return answer_key(cell) in ANSWERS.get(name, ()) or not re.search(r"[^\W\d_]{3}", cell)
