"""Spellings of units. They are listed, since a UCUM parser would read K/uL as kelvin."""

_SPELLINGS = {
    "/min": "1/min min-1 bpm beats/min beat/min beats/minute breaths/min breath/min breaths/minute"
    " insp/min br/min rpm perminute 264864 264928",
    "%": "percent 262688",
    "1": "fraction ratio l/l",
    "Cel": "c °c degc celsius degreesc 268192",
    "[degF]": "f °f degf fahrenheit degreesf 266560",
    "mm[Hg]": "torr 266016",
    "mmol/L": "mmoll",
    "umol/L": "umoll micromol/l",
    "mg/dL": "264274",
    "U/L": "iu/l units/l",
    "ng/mL": "ug/l",
    "ng/L": "pg/ml",
    "10*3/uL": "10*9/l 10*3/mm3 k/ul k/mm3 thou/ul thousand/ul /nl giga/l giga.l-1 10+9/l",
    "/uL": "cells/ul /mm3 cells/mm3",
    "s": "sec secs seconds",
    "[pH]": "units unit 1",
    "L/min": "lpm liters/min litres/min",
    "{score}": "points 1",
}
_FOLDS = str.maketrans({"µ": "u", "\N{GREEK SMALL LETTER MU}": "u", "^": "*"})
_DECORATION = str.maketrans("", "", " []{}")


def fold(unit: str) -> str:
    """The form in which two spellings of a unit are compared."""
    bare = unit.lower().translate(_FOLDS).translate(_DECORATION)
    return bare.replace("x10", "10").replace("10e", "10*")


def spellings(unit: str) -> list[str]:
    """Every folded spelling of a UCUM unit. Numbers are IEEE 11073 unit codes."""
    return [fold(unit), *_SPELLINGS.get(unit, "").split()]
