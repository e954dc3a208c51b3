"""What each column of a table is for."""

from collections.abc import Sequence
from dataclasses import dataclass

from chart.codemap import IGNORE
from chart.errors import UnusableError
from cohort.codes import Codes, fold
from cohort.options import ReadOptions, pairs

# The headings that each role goes by, best first.
_HEADINGS = {
    "encounter_id": "encounterid encounter stayid icustayid visitid visitnumber csn hadmid"
    " patientid subjectid",
    "time": "time charttime timestamp datetime recordedat recordedtime observedat observationtime",
    "date": "date chartdate",
    "available_at": "availableat storetime resulttime resultedat reportedat",
    "code": "code itemid loinc variable",
    "value": "value numericvalue valuenum result",
    "text_value": "textvalue",
    "unit": "unit units valueuom uom",
    "age": "age ageyears",
    "sex": "sex gender",
    "onset": "onset onsettime sepsisonset sepsisonsettime",
    "sepsis": "sepsis",
    "setting": "setting caresetting",
    "ward": "ward",
    "hospital": "hospital",
    "ICULOS": "iculos",
    "SepsisLabel": "sepsislabel",
}
_KNOWN = frozenset(" ".join(_HEADINGS.values()).split())
_STAY_ROLES = ("age", "sex", "onset", "sepsis", "hospital", "SepsisLabel")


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
    def is_untimed(self) -> bool:
        """Whether this can be a table with one set of values for each visit."""
        timed = self.is_physionet or "time" in self.roles
        return not timed and "encounter_id" in self.roles and bool(self.variables)

    @property
    def is_movements(self) -> bool:
        """Whether this says only where patients were, and from when."""
        return {"encounter_id", "time"} <= self.roles.keys() and not (
            self.is_long or self.variables or self.roles.keys().isdisjoint(("setting", "ward"))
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

    def of(self, names: Sequence[str]) -> Layout:
        by_fold = {fold(name): name for name in reversed(names)}
        roles = {r: by_fold[fold(n)] for r, n in self._named.items() if fold(n) in by_fold}
        for role in roles:
            self._unseen.pop(role, None)
        for role, headings in _HEADINGS.items():
            found = [by_fold[h] for h in headings.split() if h in by_fold]
            if free := [name for name in found if name not in roles.values()]:
                roles.setdefault(role, free[0])
        if "time" not in roles and "date" in roles and "ICULOS" not in roles:
            roles["time"] = roles.pop("date")
        if "time" in roles:
            roles.pop("ICULOS", None)
        if "code" in roles and "value" not in roles and "text_value" in roles:
            roles["value"] = roles.pop("text_value")

        variables: dict[str, str | None] = {}
        ignored = []
        if not ("code" in roles and "value" in roles):
            roles = {
                r: n for r, n in roles.items() if r not in ("code", "value", "text_value", "unit")
            }
            for name in names:
                target = None if name in roles.values() else self._codes.target(name.strip())
                if target and target.name == IGNORE:
                    ignored.append(name)
                elif target:
                    suffixed = (fold(name) + suffix for suffix in ("unit", "units", "uom"))
                    variables[name] = next(filter(None, map(by_fold.get, suffixed)), None)
        facts = {role: roles[role] for role in _STAY_ROLES if role in roles}
        facts |= {
            fact_name(name): by_fold[fold(name)] for name in self._keep if fold(name) in by_fold
        }
        used = {*Layout(roles, variables, facts, []).columns, *ignored}
        return Layout(roles, variables, facts, [n for n in names if n not in used and n.strip()])

    def check_names_were_found(self) -> None:
        for role, name in self._unseen.items():
            raise UnusableError("bad_option", f"--column {role}={name}: there is no such column")


def fact_name(column: str) -> str:
    """The name in `Cohort.stays` of a column that was asked for."""
    return fold(column) if fold(column) in ("age", "sex", "hospital") else f"by {column}"
