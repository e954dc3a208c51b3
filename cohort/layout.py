"""What each column of a table is for."""

from collections.abc import Sequence
from dataclasses import dataclass

from chart.codemap import IGNORE
from chart.errors import UnusableError
from cohort import care
from cohort.codes import Codes, fold
from cohort.options import ReadOptions, pairs

UNIT_WORDS = ("units", "unit", "uom", "scale")
_NUMBERS = "numericvalue valuenum valueasnumber valuenumeric resultnum numericresult ordnumvalue"
_NUMBERS += " numvalue resultnumeric resultvaluenum resultvaluenumeric valuenumber nvalnum"
# The headings that each role goes by, best first.
_VISIT_IDS = (
    "encounterid encounter stayid icustayid visitid visitnumber csn hadmid admissionid"
    " visitoccurrenceid"
)
_PATIENT_IDS = "patientid subjectid personid"
_HEADINGS = {
    "encounter_id": f"{_VISIT_IDS} {_PATIENT_IDS}",
    "patient_id": f"{_PATIENT_IDS} mrn",
    "time": "time charttime timestamp datetime recordedat recordedtime observedat observationtime",
    "date": "date chartdate",
    "available_at": "availableat storetime resulttime resultedat reportedat issued issuedat"
    " resultdatetime resultedtime verifiedat",
    "code": "code itemid loinc variable",
    "value": f"{_NUMBERS} value result resultvalue",
    "text_value": "textvalue valuetext resulttext value result resultvalue ordvalue"
    " valuesourcevalue drug medication",
    "comparator": "comparator operator valuecomparator valueoperator",
    "unit": "units valueuom uom unitsourcevalue unitofmeasure resultunit resultunits valueunit"
    " unit",
    "specimen": "specimen specimentype specimensource specimenname sampletype fluid",
    "route": "route",
    "status": "resultstatus observationstatus obsstatus status",
    "error": "error iserror inerror errorflag enteredinerror deleted isdeleted deletedflag"
    " cancelled canceled iscancelled void voided invalid retracted artifact artefact"
    " deleteflag deleteind deletedind errorind cancelflag voidflag",
    "valid": "valid isvalid",
    "age": "age ageyears admissionage ageatadmission patientage",
    "birth_date": "birthdate dateofbirth dob",
    "sex": "sex gender",
    "onset": "onset onsettime sepsisonset sepsisonsettime",
    "sepsis": "sepsis",
    "on_arrival": "presentonarrival onarrival",
    "arrival_time": "arrivaltime arrivedat",
    "discharge_time": "dischargetime dischargedat",
    "disposition": "disposition dischargedisposition",
    "esrd": "esrd",
    "setting": "setting caresetting",
    "ward": "ward",
    "hospital": "hospital",
    "ICULOS": "iculos",
    "SepsisLabel": "sepsislabel",
}
_KNOWN = frozenset(" ".join(_HEADINGS.values()).split())
_LONG_ROLES = ("code", "value", "text_value", "comparator", "unit", "route")
_STAY_ROLES = (
    "patient_id",
    "age",
    "birth_date",
    "sex",
    "onset",
    "sepsis",
    "on_arrival",
    "arrival_time",
    "discharge_time",
    "disposition",
    "esrd",
    "hospital",
    "SepsisLabel",
)


@dataclass(frozen=True)
class Layout:
    roles: dict[str, str]  # role -> column
    variables: dict[str, str | None]  # in a wide table: column -> the column of its units
    facts: dict[str, str]  # what describes a stay -> column
    unused: list[str]

    @property
    def is_long(self) -> bool:
        return "code" in self.roles

    @property
    def is_physionet(self) -> bool:
        return "ICULOS" in self.roles

    @property
    def is_meds(self) -> bool:
        """Whether a row with a code and no value says that something happened."""
        return fold(self.roles.get("value", "")) == "numericvalue"

    @property
    def is_untimed(self) -> bool:
        """Whether this can be a table with one set of values for each visit."""
        timed = self.is_physionet or "time" in self.roles
        return not timed and "encounter_id" in self.roles and bool(self.variables)

    @property
    def is_movements(self) -> bool:
        """Whether this has no observations, but says where patients were or how they scored."""
        return {"encounter_id", "time"} <= self.roles.keys() and not (
            self.is_long
            or self.variables
            or self.roles.keys().isdisjoint(("setting", "ward", "score"))
        )

    @property
    def columns(self) -> list[str]:
        units = filter(None, self.variables.values())
        return [*self.roles.values(), *self.variables, *units, *self.facts.values()]

    def lacks(self) -> str | None:
        """What keeps this from being a table of observations, and how to supply it."""
        if not (self.columns or self.unused):
            return "it is empty, or has no header that can be recognised. See --column"
        for role in () if self.is_physionet else ("encounter_id", "time"):
            if role not in self.roles:
                return f"no {role} column. Name it with --column {role}=NAME"
        if not (self.is_long or self.variables):
            return (
                "no code and value columns, and no column named after a variable. Use --column"
                " code=NAME --column value=NAME, or map columns as in --code PULS=HR"
            )
        return None


class Layouts:
    def __init__(self, options: ReadOptions, codes: Codes) -> None:
        self._codes, self._keep = codes, options.keep
        self._score = options.score
        roles = {fold(role): role for role in _HEADINGS}
        self._named: dict[str, str] = {}
        for role, name in pairs("--column", options.column).items():
            if fold(role) not in roles:
                raise UnusableError(
                    "bad_option",
                    f"--column takes the roles {', '.join(_HEADINGS)}, as in time=NAME."
                    " To map a column to a variable, use --code NAME=VARIABLE",
                )
            self._named[roles[fold(role)]] = name
        self._known = _KNOWN | set(map(fold, self._named.values()))
        self._unseen = dict(self._named)

    def score(self, names: Sequence[str]) -> int:
        """How much a line looks like a header. A row of a long table names a variable too."""
        roles = sum(fold(name) in self._known for name in names)
        variables = sum(
            self._codes.target(name) is not None for name in names if name[:1].isalpha()
        )
        return 2 * roles + max(0, variables - 1)

    def of_each(
        self, headers: list[tuple[str, ...]], side_headers: list[tuple[str, ...]]
    ) -> list[Layout]:
        """The layouts of a cohort's tables and then its side files, with an id that they share."""
        layouts = [self._of(names) for names in (*headers, *side_headers)]
        for role, name in self._unseen.items():
            raise UnusableError("bad_option", f"--column {role}={name}: there is no such column")
        read = [
            (set(map(fold, names)), fold(layout.roles["encounter_id"]))
            for names, layout in zip(headers, layouts, strict=False)
            if "encounter_id" in layout.roles and (layout.is_movements or not layout.lacks())
        ]
        if "encounter_id" in self._named or not read:
            return layouts
        own = [names for names, _ in read]
        choices = [(_VISIT_IDS, [*own, *(set(map(fold, names)) for names in side_headers)])]
        choices.append((_VISIT_IDS, own))
        if any(chosen in _PATIENT_IDS.split() for _, chosen in read):
            choices.append((_PATIENT_IDS, own))
        for headings, tables in choices:
            for heading in headings.split():
                if all(heading in names for names in tables):
                    return [self._of(names, heading) for names in (*headers, *side_headers)]
        return layouts

    def _of(self, names: Sequence[str], shared_id: str = "") -> Layout:
        ignored = [
            name
            for name in names
            if (target := self._codes.target(name.strip())) and target.name == IGNORE
        ]
        by_fold = {fold(name): name for name in reversed(names) if name not in ignored}
        roles = {r: by_fold[fold(n)] for r, n in self._named.items() if fold(n) in by_fold}
        for role in roles:
            self._unseen.pop(role, None)
        if shared_id and shared_id in by_fold:
            roles["encounter_id"] = by_fold[shared_id]
        if self._score and fold(self._score) in by_fold:
            roles["score"] = by_fold[fold(self._score)]
        for role, headings in _HEADINGS.items():
            if role == "text_value" and "value" in self._named:
                headings = "textvalue"  # a column that was named has no rival
            found = [by_fold[h] for h in headings.split() if h in by_fold]
            if free := [name for name in found if name not in roles.values()]:
                roles.setdefault(role, free[0])
        if "time" not in roles and "date" in roles and "ICULOS" not in roles:
            roles["time"] = roles.pop("date")
        if "time" in roles:
            roles.pop("ICULOS", None)
        if "code" in roles and "value" not in roles and "text_value" in roles:
            roles["value"] = roles.pop("text_value")
        if "age" in roles:
            roles.pop("birth_date", None)

        variables: dict[str, str | None] = {}
        if not ("code" in roles and "value" in roles):
            named_unit = roles.get("unit") if "unit" in self._named else None
            text = by_fold.get(fold(self._named.get("text_value", "textvalue")))
            roles = {role: name for role, name in roles.items() if role not in _LONG_ROLES}
            roles |= {"text_value": text} if text else {}
            taken, is_timed = {*roles.values(), *ignored}, "time" in roles or "ICULOS" in roles
            for name in names:
                target = self._codes.target(name.strip())
                # With no times, a dose or a culture may have come long after the vital signs.
                if name not in taken and target and (is_timed or target.name not in care.NAMED):
                    beside = [
                        h for word in UNIT_WORDS for h in (fold(name) + word, word + fold(name))
                    ]
                    variables[name] = next(filter(None, map(by_fold.get, beside)), None)
            if named_unit and len(variables) == 1:
                variables = dict.fromkeys(variables, named_unit)
        facts = {role: roles[role] for role in _STAY_ROLES if role in roles}
        facts |= {
            fact_name(name): by_fold[fold(name)] for name in self._keep if fold(name) in by_fold
        }
        used = {*Layout(roles, variables, facts, []).columns, *ignored}
        return Layout(roles, variables, facts, [n for n in names if n not in used and n.strip()])


def fact_name(column: str) -> str:
    """The name in `Cohort.stays` of a column that was asked for."""
    return fold(column) if fold(column) in ("age", "sex", "hospital") else f"by {column}"
