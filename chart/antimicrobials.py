"""Which drugs are systemic antimicrobials. The list is model-labelled: no pharmacist reviewed it.

It holds what is given for an acute infection. Drugs only for tuberculosis, HIV, hepatitis or
malaria are left out, as are those that the gut does not absorb, such as rifaximin.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple
from unicodedata import normalize

from chart.codemap import Route
from chart.routes import route_in
from chart.terminology import Coding
from chart.vocabulary import any_of

Kind = Literal["antibacterial", "antifungal", "antiviral"]


class Agent(NamedTuple):
    name: str
    kind: Kind
    enteral: bool = True  # False where a dose by mouth is not absorbed, or is mostly prophylaxis


# Each line is a generic name, any RxNorm and ATC codes seen in a source, and its other names.
# A star marks an agent that counts only when it is injected.
_LISTS: dict[Kind, str] = {
    "antibacterial": """
        amikacin* 641 J01GB06 amikin
        amoxicillin 723 19711 J01CA04 J01CR02 amox amoxiclav coamoxiclav augmentin amoxil
        ampicillin 733 1009148 J01CA01 J01CR01 unasyn unacid sultamicillin
        azithromycin 18631 J01FA10 zithromax
        aztreonam* 1272 J01DF01 azactam
        cefaclor 2176 J01DC04
        cefadroxil 2177 J01DB05
        cefalexin 2231 J01DB01 keflex
        cefazolin 2180 J01DB04 ancef kefzol
        cefdinir 25037 J01DD15
        cefepime 20481 J01DE01 maxipime
        cefiderocol J01DI04 fetroja
        cefixime 25033 J01DD08
        cefoperazone J01DD12 J01DD62
        cefotaxime 2186 J01DD01 claforan
        cefotetan 2187 J01DC05
        cefoxitin 2189 J01DC01 mefoxin
        cefpodoxime 20489 J01DD13
        cefprozil 19552 J01DC10
        cefradine J01DB09
        ceftaroline 1040005 J01DI02 teflaro zinforo
        ceftazidime 2191 J01DD02 J01DD52 fortaz fortum tazicef avycaz zavicefta
        ceftibuten 20492 J01DD14
        ceftobiprole J01DI01
        ceftolozane 1597614 J01DI54 zerbaxa
        ceftriaxone 2193 J01DD04 rocephin
        cefuroxime 2194 J01DC02 zinacef ceftin zinnat
        chloramphenicol 2348 J01BA01
        ciprofloxacin 2551 J01MA02 cipro ciproxin
        clarithromycin 21212 J01FA09 biaxin klacid
        clindamycin 2582 J01FF01 cleocin dalacin
        colistin* 2708 J01XB01 colistimethate colomycin
        dalbavancin 1539239 J01XA04 dalvance
        daptomycin 22299 J01XX09 cubicin
        dicloxacillin 3356 J01CF01
        doripenem 119771 J01DH04
        doxycycline 3640 J01AA02 vibramycin
        ertapenem 325642 J01DH03 invanz
        erythromycin 4053 J01FA01 erythrocin
        flucloxacillin J01CF05 floxacillin floxapen
        fosfomycin 4550 J01XX01 monurol
        fusidate J01XC01 fusidic
        gentamicin* 1596450 142438 J01GB03 garamycin
        imipenem 34482 J01DH51 J01DH56 primaxin zienam recarbrio
        lefamulin J01XX12
        levofloxacin 82122 J01MA12 levaquin tavanic
        lincomycin J01FF02
        linezolid 190376 J01XX08 zyvox
        meropenem 29561 J01DH02 J01DH52 merrem meronem vabomere
        metronidazole 6922 J01XD01 P01AB01 flagyl
        minocycline 6980 J01AA08
        moxifloxacin 139462 J01MA14 avelox
        nafcillin 7233 J01CF06
        netilmicin* J01GB07
        nitrofurantoin 7454 J01XE01 macrobid macrodantin
        ofloxacin J01MA01
        oxacillin 7773 J01CF04
        penicillin 7980 7984 J01CE01 J01CE02 benzylpenicillin phenoxymethylpenicillin bicillin
        piperacillin 8339 74169 J01CA12 J01CR05 zosyn tazocin tazobac piptaz piptazo tazobactam
        pivmecillinam J01CA08 mecillinam
        plazomicin* J01GB14
        polymyxin* 8536 J01XB02
        quinupristin 135098 J01FG02 synercid
        rifampicin 9384 J04AB02 rifampin rifadin
        streptomycin* J01GA01
        sulbactam J01CG01
        sulfadiazine 10171 J01EC02
        teicoplanin* J01XA02 targocid
        tetracycline 10395 J01AA07
        tigecycline 384455 J01AA12 tygacil
        tinidazole 10612 J01XD02 P01AB02
        tobramycin* 10627 J01GB01
        trimethoprim 10831 J01EA01 J01EE01 sulfamethoxazole sulfameth cotrimoxazole
        trimethoprim trimoxazole cotrim bactrim septra septrin smx
        vancomycin* 11124 J01XA01 vancocin vanco
    """,
    "antifungal": """
        amphotericin* 732 236594 J02AA01 ambisome abelcet fungizone
        anidulafungin 341018 J02AX06 eraxis
        caspofungin 140108 J02AX04 cancidas
        fluconazole 4450 J02AC01 diflucan
        flucytosine J02AX01
        isavuconazole 1608322 J02AC05 isavuconazonium cresemba
        itraconazole 28031 J02AC02
        micafungin 325887 J02AX05 mycamine
        posaconazole 282446 J02AC04 noxafil
        voriconazole 121243 J02AC03 vfend
    """,
    "antiviral": """
        aciclovir* 281 J05AB01 zovirax
        cidofovir* J05AB12
        foscarnet* J05AD01
        ganciclovir* J05AB06
        oseltamivir 260101 J05AH02 tamiflu
        peramivir 619693 J05AH03
    """,
}
# The endings that WHO gives to each family's generic names, which find an agent that is not listed.
_FAMILIES: dict[Kind, re.Pattern[str]] = {
    "antibacterial": re.compile(r"\w{3,}(cilin|penem|floxacin|ciclin|tromicin|vancin|zolid)"),
    "antifungal": re.compile(r"\w{3,}fungin"),
}
_ATC_GROUPS: dict[str, Kind] = {"J01": "antibacterial", "J02": "antifungal"}
_ATC = re.compile(r"[A-Z]\d\d[A-Z]{2}(\d\d)?")
_ATC_LOCAL = ("A01", "A07", "D", "G01", "R01", "R02", "S")  # mouth, gut, skin, nose, eye and ear
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        ("ph", "f"),
        ("th", "t"),
        ("y", "i"),
        ("k", "c"),
        (r"(\w)\1", r"\1"),
        (r"(?<=\w{5})([aeo]|um)$", ""),
    ]
]
_NO_DOSE = any_of(
    "levels? trough peak skin_test test_dose placebo placeholder allerg* desensiti* methenamine"
    " held refused declined omitted missed not_given not_administered"
    " silver vigamox ciloxan tobradex tobrex tobi bacitracin"  # only ever local
)
_STRENGTH = re.compile(r"\d\s*%")
_DILUENT = any_of("in sodium nacl saline ns dextrose glucose d5w?")


def _stem(word: str) -> str:
    """The form in which names are compared: cephalexin, Cefalexin and cefalexina are one."""
    for pattern, replacement in _SPELLINGS:
        word = pattern.sub(replacement, word)
    return word


def _read_lists() -> tuple[dict[str, Agent], dict[str, Agent]]:
    by_stem: dict[str, Agent] = {}
    by_code: dict[str, Agent] = {}
    for kind, lines in _LISTS.items():
        for first, *others in map(str.split, lines.strip().splitlines()):
            agent = Agent(first.rstrip("*"), kind, enteral=not first.endswith("*"))
            by_stem |= {_stem(word): agent for word in (agent.name, *others) if word.isalpha()}
            by_code |= {code: agent for code in others if not code.isalpha()}
    return by_stem, by_code


_BY_STEM, _BY_CODE = _read_lists()


@lru_cache(maxsize=4096)
def agents_in(text: str) -> tuple[Agent, ...]:
    """The antimicrobials that a drug's name mentions, whatever its form and route."""
    found = []
    for word in re.findall("[a-z]{3,}", re.sub("[\u0300-\u036f]", "", _plain(text))):
        if agent := _BY_STEM.get(stem := _stem(word)):
            found.append(agent)
        else:
            found += [Agent(word, kind) for kind, end in _FAMILIES.items() if end.fullmatch(stem)]
    if len(found) > 1:  # sulbactam is an agent of its own only where it stands alone
        found = [agent for agent in found if agent.name != "sulbactam"]
    return tuple(dict.fromkeys(found))


def _plain(text: str) -> str:
    return normalize("NFKD", text[:300]).lower()


def agent_of(codings: Sequence[Coding]) -> Agent | None:
    """The antimicrobial that a drug's names, RxNorm codes or ATC codes stand for."""
    coded = None
    for coding in codings:
        code = coding.code.upper()
        if _ATC.fullmatch(code):
            if code.startswith(_ATC_LOCAL):
                return None
            kind = _ATC_GROUPS.get(code[:3]) if code != "J01XX05" else None  # methenamine
            coded = coded or _BY_CODE.get(code) or (kind and Agent(code, kind))
        elif coding.is_drug_code:
            coded = coded or _BY_CODE.get(code)
    named = agents_in(names_of(codings))
    return named[0] if named else coded


def names_of(codings: Sequence[Coding]) -> str:
    """A drug's names as one text. A code with no name beside it may be a name itself."""
    return " | ".join(dict.fromkeys(coding.display or coding.code for coding in codings))


def acts_systemically(agent: Agent | None, name: str, route: Route | None = None) -> bool:
    """Whether nothing in an antimicrobial's name or route says that this was no systemic dose."""
    form = route_in(name)
    if "local" in (form, route) or _NO_DOSE.search(name[:1000]):
        return False
    if (route := route or form) is None:  # a strength in percent marks a cream or a drop
        return not _STRENGTH.search(name[:1000]) or bool(_DILUENT.search(name[:1000]))
    return route != "enteral" or agent is None or agent.enteral


@lru_cache(maxsize=4096)
def is_no_treatment(text: str) -> bool:
    """Whether the text of an `Antibiotic` event, such as "gentamicin eye drops", belies it."""
    return not acts_systemically(next(iter(agents_in(text)), None), text)
