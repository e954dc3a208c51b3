"""Spellings of units. They are listed, since a UCUM parser would read K/uL as kelvin."""

_SPELLINGS = {
    "/min": "1/min min-1 bpm beats/min beat/min beats/minute breaths/min breath/min breaths/minute"
    " insp/min br/min rpm perminute /minute beatsperminute breathsperminute"
    " respirations/min 264864 264896 264928 mdc_dim_beat_per_min mdc_dim_resp_per_min"
    " mdc_dim_puls_per_min",
    "%": "percent 262688 mdc_dim_percent",
    "1": "fraction ratio l/l",
    "Cel": "c °c degc celsius degreesc degreescelsius 268192 mdc_dim_degc",
    "[degF]": "f °f degf fahrenheit degreesf degreesfahrenheit 266560 mdc_dim_fahr",
    "mm[Hg]": "torr 266016 mdc_dim_mmhg",
    "mmol/L": "mmoll",
    "umol/L": "umoll micromol/l",
    "mg/dL": "264274 mdc_dim_milli_g_per_dl",
    "g/dL": "gm/dl",
    "g/L": "g.l-1",
    "U/L": "iu/l units/l",
    "ng/mL": "ug/l",
    "ng/L": "pg/ml",
    "10*3/uL": "10*9/l 10*3/mm3 k/ul k/mm3 thou/ul thousand/ul /nl giga/l giga.l-1 10+9/l"
    " 10*3/microl thousand/mm3 thous/ul k/mcl",
    "/uL": "cells/ul /mm3 cells/mm3",
    "s": "sec secs seconds",
    "[pH]": "units unit 1",
    "L/min": "lpm liters/min litres/min 265216 mdc_dim_x_l_per_min mdc_dim_l_per_min",
    "{score}": "points 1",
}
_FOLDS = str.maketrans({"µ": "u", "\N{GREEK SMALL LETTER MU}": "u", "^": "*"})
_DECORATION = str.maketrans("", "", " []{}")


def fold(unit: str) -> str:
    """The form in which two spellings of a unit are compared."""
    bare = unit.lower().translate(_FOLDS).translate(_DECORATION)
    return bare.replace("x10", "10").replace("10e", "10*")


def spellings(unit: str) -> list[str]:
    """Every folded spelling of a UCUM unit. Numbers and mdc_ names are IEEE 11073 units."""
    return [fold(unit), *_SPELLINGS.get(unit, "").split()]
