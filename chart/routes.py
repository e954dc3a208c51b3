"""How a drug was given, from HL7's table 0162, SNOMED CT, NCIt, EDQM or words."""

from collections.abc import Iterable
from typing import Literal

from chart.codemap import Route
from chart.terminology import by_code
from chart.vocabulary import any_of, stated_text

# In order: "eye drops" are not oral drops, and an IV lock is not an IV dose.
_WORDS: dict[Route, str] = {
    "local": "topi[ck]* cutaneous external* cream* creme oint* salbe gel lotion paste foam shampoo"
    " patch transdermal intradermal eyes? eyedrops? op?hth?* ocular intra(ocul|vitr|camer)*"
    " (sub)?conjunctival augen* ears? otic auricular ohren* (intra)?nasal nose nostrils? nares?"
    " inhal* inh neb nebs nebuli* aerosol* respiratory (endo|intra)tracheal (intra)?vaginal*"
    " pessar* irrig* instill* intravesical* bladder locks? dwell intracatheter flush cement beads?"
    " implant sponge wound intrathecal* intraventricular epidural intra_?articular intrapleural"
    " intralesional infiltration mouthwash rinse swish troche lozenge dental buccal enema",
    "intravenous": "iv i_v ivpb ivp ivpush ivinj* ivbol intraven* endoven* intra_?arterial"
    " intraosseous infusion* drip piggyback bolus central_line picc",
    "injected": "im i_m iminj intramus* sc s_c sq subq subcut* subkutan inj inject* parenteral"
    " intraperitoneal",
    "enteral": "po p_o oral* peroral per_os mouth enteral* ng ngt og ogt nj peg naso(gastr|jejun)*"
    " orogastric gastr* jejun* tube pr rectal* rectum suppositor* sublingual tabs? tablet* caps?"
    " capsule* syrup",
}
_PATTERNS = {route: any_of(words) for route, words in _WORDS.items()}
# These count only as the whole of a route: inside a drug's name, OD may be "once daily".
_CODES: dict[str, Route] = by_code(
    {
        "local": "ap b dt ep ed et gu ib icv id ih in ir is it iu mm mth np ns nt nu od os ou op ot"
        " ad as au td tp tra ur vg pv wnd 6064005 54485002 10547007 46713006 16857009 45890007"
        " 72607000 447694001 372464004 c38304 c38287 c38216 c38284 20003000 20051000 20020000",
        "intravenous": "ia pb 47625008 255560000 417255000 c38276 20045000",
        "injected": "ip ij 78421000 255559005 34206005 c28161 c38299 20035000 20066000",
        "enteral": "gtt gt jt sl 26643006 37161004 127490009 127491008 127492001 447964005 c38288"
        " c38295 20053000",
    }
)


def route_in(text: str) -> Route | None:
    """The route that a text such as "Vancomycin Oral Liquid" or "ceftriaxone IV" names."""
    text = text[:1000].replace("_", " ")
    return next((route for route, words in _PATTERNS.items() if words.search(text)), None)


def route_kind(texts: Iterable[str]) -> Route | Literal["unknown"] | None:
    """The kind of a route, from its codes and names. None if they state nothing."""
    if not (stated := stated_text(texts)):
        return None
    coded = (_CODES.get(text) for text in stated.lower().split(" | "))
    return route_in(stated) or next(filter(None, coded), "unknown")
