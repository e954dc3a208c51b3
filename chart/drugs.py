"""What a drug that was given amounts to: an antibiotic dose, a vasopressor or a fluid."""

import re
from typing import Literal, NamedTuple

from chart.antimicrobials import Agent, acts_systemically, agent_of, names_of
from chart.codemap import CodeMap, Route
from chart.errors import ParseIssue
from chart.routes import route_in, route_kind
from chart.terminology import Coding, by_code
from chart.vocabulary import any_of


class Treatment(NamedTuple):
    variable: Literal["Antibiotic", "Vasopressor", "Fluids"] | None  # None: only its rate is kept
    text: str
    rate: str | None = None  # the variable that takes its dose rate
    may_be_bolus: bool = False  # it is as often given in one push as by infusion


# By generic name: other names, and RxNorm ingredient and ATC codes.
_VASOACTIVE = by_code(
    {
        "norepinephrine": "norepinephrin noradrenaline noradrenalin levophed 7512 c01ca03",
        "epinephrine": "epinephrin adrenaline adrenalin suprarenin 3992 c01ca24",
        "dopamine": "dopamin 3628 c01ca04",
        "dobutamine": "dobutamin 3616 c01ca07",
        "phenylephrine": "phenylephrin neosynephrine synephrine 8163 c01ca06",
        "vasopressin": "argipressin vasostrict 11149 h01ba01",
        "metaraminol": "aramine c01ca09",
        "angiotensin": "giapreza c01cx09",
    }
)
_VASOACTIVE |= {name: name for name in _VASOACTIVE.values()}
_RATES = ("norepinephrine", "epinephrine", "dopamine", "dobutamine")
_OFTEN_A_BOLUS = ("epinephrine", "phenylephrine", "metaraminol")
_INFUSION = any_of("infusion drip gtt continuous perfusor")
_ANAESTHETIC = re.compile(r"cain", re.IGNORECASE)  # with which adrenaline is mixed
_FLUID = any_of(
    "saline ns nacl sodium_chloride natriumchlorid ringer* lr hartmann* compound_sodium_lactate"
    " plasma_?lyte* normosol* isolyte sterofundin jonosteril crystalloids? albumin* b05bb01"
)
_NOT_RESUSCITATION = any_of("flush lock hypertonic diluent potassium kcl mg mcg units? meq")
_ROUTE_NAMES: dict[Route, str] = {"intravenous": "IV", "injected": "injection", "enteral": "oral"}
_MAX_NAME_LENGTH = 80
_OTHER_DRUG = ParseIssue(
    "skipped", "other_drug", "not an antimicrobial, a vasopressor or a fluid: see [antimicrobials]"
)
_NOT_SYSTEMIC = ParseIssue("skipped", "not_systemic", "this form or route does not treat sepsis")
_UNKNOWN_ROUTE = ParseIssue(
    "lost", "unknown_route", "list the route under [routes] in the site file"
)


def find_treatment(
    codes: CodeMap, drug: tuple[Coding, ...], route_texts: tuple[str, ...] = ()
) -> Treatment | ParseIssue:
    """What giving this drug by this route counts as, or why it does not count.

    `drug` has the codes and names of the product, and then of its ingredients and its form.
    """
    name, item = names_of(drug), str(drug[0]) if drug else ""
    keys = {key for coding in drug for key in coding.keys}
    words = re.findall(r"[^\W\d_]+", name[:1000].lower())
    agent = agent_of(drug)
    known_as = {*keys, *words, agent.name if agent else ""}
    if known_as & codes.antimicrobials.remove:
        return _OTHER_DRUG._replace(item=item)
    is_added = bool(known_as & codes.antimicrobials.add)
    standard = [coding.code.lower() for coding in drug if coding.is_drug_code]
    pressor = next((_VASOACTIVE[key] for key in (*words, *standard) if key in _VASOACTIVE), None)
    is_fluid = _FLUID.search(" ".join([name[:1000], *standard]))
    if not (agent or is_added or pressor or is_fluid):
        return _OTHER_DRUG._replace(item=item)

    listed = (codes.routes.get(text.lower()) for text in route_texts)
    route = next(filter(None, listed), None) or route_kind(route_texts)
    if route == "unknown":
        return _UNKNOWN_ROUTE._replace(item=f"{item} by {route_texts[0][:40]}")
    if agent or is_added:
        if acts_systemically(None if is_added else agent, name, route):
            return Treatment("Antibiotic", _dose_text(drug, agent, route))
    elif route in ("intravenous", None) and route_in(name) not in ("local", "enteral"):
        if pressor and not _ANAESTHETIC.search(name):
            return _vasoactive(pressor, " ".join([name[:1000], *route_texts]))
        if not (pressor or _NOT_RESUSCITATION.search(name[:1000])):
            return Treatment("Fluids", _dose_text(drug, None, None))
    return _NOT_SYSTEMIC._replace(item=item)


def _vasoactive(name: str, described: str) -> Treatment:
    return Treatment(
        None if name == "dobutamine" else "Vasopressor",  # it strengthens the heart instead
        name,  # one spelling, so that its end can be matched to its start
        f"{name.title()}Rate" if name in _RATES else None,
        name in _OFTEN_A_BOLUS and not _INFUSION.search(described),
    )


def _dose_text(drug: tuple[Coding, ...], agent: Agent | None, route: Route | None) -> str:
    """The sender's name for the drug, and its route where the name does not give it."""
    names = [coding.display for coding in drug if coding.display] + [drug[0].code]
    if agent:  # the product may be only a bag, with the drug as its ingredient
        names = [name for name in names if agent_of([Coding("", "", name)])] or [agent.name]
    name = names[0][:_MAX_NAME_LENGTH]
    return f"{name} {_ROUTE_NAMES[route]}" if route and route != route_in(name) else name
