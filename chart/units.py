"""Spellings of units. They are listed, since a UCUM parser would read K/uL as kelvin."""

import re
from functools import lru_cache
from unicodedata import normalize

_SPELLINGS = {
    "/min": "1/min min-1 bpm beats/min beat/min b/min breaths/min breath/min insp/min br/min rpm"
    " brpm resp/min resps/min respirations/min 264672 264864 264896 264928 mdc_dim_per_min"
    " mdc_dim_beat_per_min mdc_dim_resp_per_min mdc_dim_puls_per_min",
    "%": "percent pct 262688 mdc_dim_percent",
    "1": "fraction ratio l/l 262656 mdc_dim_dimless",
    "Cel": "c ?c celsius centigrade 268192 mdc_dim_degc",
    "[degF]": "?f fahr fahrenheit 266560 mdc_dim_fahr",
    "mm[Hg]": "torr 266016 mdc_dim_mmhg",
    "kPa": "265987 mdc_dim_kilo_pascal",
    "mmol/L": "mmoll 266866 mdc_dim_milli_mole_per_l",
    "meq/L": "266994 mdc_dim_milli_equiv_per_l",
    "umol/L": "umoll",
    "mg/dL": "mg% 264274 mdc_dim_milli_g_per_dl",
    "g/dL": "gm/dl g% gm% 264256 mdc_dim_g_per_dl",
    "g/L": "gm/l g.l-1",
    "U/L": "iu/l unit/l units/l",
    "ng/mL": "ug/l",
    "ng/L": "pg/ml",
    "10*3/uL": "10*9/l 10*9cells/l 10*3cells/ul k/ul 1000/ul /nl giga/l giga.l-1 gpt/l"
    " g/l tsd/ul x1000/ul bil/l",
    "/uL": "cells/ul 10*6/l",
    "s": "sec secs second seconds 264320",
    "[pH]": "units unit phunits 1 263136 mdc_dim_ph",
    "L/min": "lpm 265216 mdc_dim_x_l_per_min mdc_dim_l_per_min",
    "mL": "cc cm3 millil 263762 mdc_dim_milli_l",
    "ug/kg/min": "mcgkgmin ug/(kg.min) ug/min/kg",
    "ug/kg/h": "ug/kg/hr ug/kg/hour",
    "{score}": "points scoreof 1",
}
_FOLDS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"[\s\[\]{}._\N{COMBINING RING ABOVE}]|deg(rees?)?|°", ""),
        (r"^[x*\N{MULTIPLICATION SIGN}]?10(?:\*\*?|[e^+(])?([369])\)?(?=\D)", r"10*\1"),
        (r"\N{GREEK SMALL LETTER MU}|micro|mc(?=[lmg])", "u"),
        (r"cumm|cmm|mm[*^]?3", "ul"),
        (r"^x?(thou(s|sands?)?|th)(?=/)", "k"),
        (r"per(?!cent)", "/"),
        (r"minutes?|mins", "min"),
        (r"lit(er|re)s?", "l"),
    ]
]


@lru_cache(maxsize=4096)
def fold(unit: str) -> str:
    """The form in which two spellings of a unit are compared."""
    unit = normalize("NFKC", unit[:100].replace("\N{MASCULINE ORDINAL INDICATOR}", "°")).lower()
    for pattern, replacement in _FOLDS:
        unit = pattern.sub(replacement, unit)
    return unit


def spellings(unit: str) -> list[str]:
    """Every folded spelling of a UCUM unit. Numbers and mdc_ names are IEEE 11073 units."""
    return [*map(fold, [unit, *_SPELLINGS.get(unit, "").split()])]
