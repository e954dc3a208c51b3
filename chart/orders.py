"""What an order or a code status says of care: a culture, comfort care or ventilation."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast, get_args

from chart import terminology as terms
from chart.codemap import CodeMap
from chart.meaning import find_specimen
from chart.specimens import BLOOD, specimen_kind
from chart.terminology import Coding
from chart.vocabulary import any_of, stated_text

OrderKind = Literal["BloodCulture", "Culture", "ComfortCare", "Ventilated", "OtherCodeStatus"]
CULTURES = ("BloodCulture", "Culture")


class OrderedCare(NamedTuple):
    kind: OrderKind
    text: str | None = None  # the name of a culture that is not of blood


_CODES: dict[str, OrderKind] = terms.by_code(
    {
        "BloodCulture": "600-7 17928-3 17934-1 30088009 446131002",
        "Culture": "630-4 624-7 6460-0 6462-6 633-8 625-4 626-2 6463-4 634-6 635-3",
        "ComfortCare": " ".join(terms.COMFORT_CARE),
        "Ventilated": " ".join(terms.VENTILATION),
        "OtherCodeStatus": "304252001",
    }
)
_CULTURE = any_of("cultures? cult cx c&s mc&s *kultur* h[aeé]+mocultur* *cultivos? bcx")
_BLOOD_CULTURE = any_of("blutkultur* h[aeé]+mocultur* hemocultivos? bcx")
_NOT_A_CULTURE = any_of("cell tissue_culture chromosom* karyotyp* vir(al|us) history if prn")
_CATHETER_TIP = any_of("tip")
_COMFORT = any_of(
    "comfort(_focus?sed)?_(care|measures?|only|treatment) cmo dnr_?cc dnrcc end_of_life_care"
    " last_days_of_life care_of_the_dying terminal_care"
)
# Ohio's "comfort care - arrest" patient is treated in full until the heart stops.
_NOT_YET_COMFORT = any_of(
    "(no|not|non|not_for|not_on)_(comfort|cmo|end) arrest full_code consult* refer* discuss*"
    " consider* educat* declin* refus* revok* rescind* discontinu* cancel* stop* ended"
    " if prn kit pack cart tray labou?r"
)
_OTHER_CODE_STATUS = any_of(
    "full_(code|resuscitation|treatment|escalation)"
    " code_status_(full|partial|limited|dnr|dni|do_not)"  # a new status replaces the last
)
_VENTILATION = any_of("(mechanical|invasive|artificial)_ventilation")
_NOT_VENTILATION = any_of("non no not wean* noninvasive")


def find_order(
    codes: CodeMap, codings: tuple[Coding, ...], specimen: tuple[str, ...] = ()
) -> OrderedCare | None:
    """The care that an order's codes or names stand for, if any. Most codes are local."""
    names = [coding.display or coding.code for coding in codings]
    named = stated_text(names)
    listed = (codes.target(coding.code, coding.system) for coding in codings)
    kind: OrderKind | None
    if target := next(filter(None, listed), None):
        kind = cast(OrderKind, target.name) if target.name in get_args(OrderKind) else None
    else:
        standard = (_CODES.get(coding.code) for coding in codings if coding.is_standard)
        kind = next(filter(None, standard), None) or _named_kind(codes, codings, named)
        if kind in CULTURES:
            kind = "BloodCulture" if _is_of_blood(codes, kind, named, specimen) else "Culture"
    if kind != "Culture":
        return kind and OrderedCare(kind)
    return OrderedCare(kind, next((c.display[:80] for c in codings if c.display), None))


def _named_kind(codes: CodeMap, codings: tuple[Coding, ...], named: str) -> OrderKind | None:
    if _CULTURE.search(named) and not _NOT_A_CULTURE.search(named):
        return "BloodCulture" if _BLOOD_CULTURE.search(named) else "Culture"
    if means_comfort_care(codes, [text for c in codings for text in (c.code, c.display)]):
        return "ComfortCare"
    if _VENTILATION.search(named) and not _NOT_VENTILATION.search(named):
        return "Ventilated"
    return "OtherCodeStatus" if _OTHER_CODE_STATUS.search(named) else None


def _is_of_blood(codes: CodeMap, kind: OrderKind, named: str, specimen: tuple[str, ...]) -> bool:
    """Other fluids are put in blood culture bottles too, so a specimen overrules a name."""
    sources = {find_specimen(codes, specimen), specimen_kind([named])}
    if "not_blood" in sources or _CATHETER_TIP.search(stated_text([named, *specimen])):
        return False
    return kind == "BloodCulture" or not sources.isdisjoint(BLOOD)


def means_comfort_care(codes: CodeMap, texts: Sequence[str]) -> bool:
    """Whether a code status means comfort care alone. "Do not resuscitate" never does."""
    if any(text.lower() in codes.comfort_care for text in texts):
        return True
    stated = stated_text(texts)
    coded = any(text in terms.COMFORT_CARE or text.lower() == "comfort" for text in texts)
    return bool(coded or _COMFORT.search(stated)) and not _NOT_YET_COMFORT.search(stated)
