"""Looks through the columns that are not read, for what would change the meaning of those that are.

A column that would change a unit or a time stops the reading. One that casts doubt on some rows
is pointed out.
"""

import re
from collections.abc import Iterator

import polars as pl

from chart.clock import DAY_MS, to_datetime
from chart.errors import UnusableError
from chart.variables import BY_NAME
from cohort.cells import as_label, as_name, as_text
from cohort.codes import Codes, fold, is_unit
from cohort.layout import UNIT_WORDS, Layout
from cohort.omissions import Omissions

MOST_SURVEYED = 100  # unused columns of one table

_DOUBTFUL = (
    r"(?i)\b(urin\w*|ur|csf|cerebrospinal|pleural|ascit\w+|peritoneal|pericardial|synovial|stool"
    r"|drain|body fluid|dialysate|venous|ven|vbg|cord|cancell?ed|in.error|error|erroneous|deleted"
    r"|voided|retracted|invalid|rejected|superseded|wrong \w+|art[ei]fact|ha?emoly[sz]ed|clotted"
    r"|contaminated|pulmonary artery|fo?etal|goal|target|alarm limit)\b"
)
_FLAG_HEADING = re.compile(
    r"delet|void|cancel|error|valid(?!at)|retract|supersed|obsolete|exclu"
    r"|^(is)?(active|current|latest)(flag|ind|yn)?$"
)
_CLOCK = r"(?i)^(\S+[ T])?\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?$"
_CLOCK_HEADING = re.compile(r"(hour|hours|hh|hhmm|hourofday|timeofday|clock|zeit|uhrzeit)")
_ZONE_HEADING = re.compile(r"timezone|tz|utcoffset|tzoffset")
_NO_SHIFT = r"(?i)^(utc|gmt|z|[-+]?0+(:?00)?)$"
_TOKENS = re.compile(r"[^\s(),;\[\]]+")
_UNIT_SHARE = 0.2
_COMMONEST = 50
_MOST_PAIRS = 2000


class Survey:
    def __init__(self, name: str, layout: Layout, codes: Codes, omissions: Omissions) -> None:
        self._name, self._layout, self._codes, self._omissions = name, layout, codes, omissions
        self.columns = [] if layout.is_physionet else layout.unused[:MOST_SURVEYED]
        if self.columns:
            omissions.note(f"Columns that were not used: {', '.join(self.columns[:40])}.")

    def look(self, rows: pl.DataFrame, keys: pl.DataFrame) -> None:
        """At the rows that gave a value. `keys` has their stay and time_ms."""
        for name in self.columns:
            if rows[name].dtype.is_nested() or rows[name].dtype in (pl.Binary, pl.Duration):
                continue
            is_text = rows[name].dtype in (pl.String, pl.Categorical, pl.Enum)
            column = as_name(rows[name]) if is_text else rows[name]
            counts = column.alias("cell").value_counts(sort=True)
            if not (cells := as_text(counts["cell"]).drop_nulls()).len():
                continue
            if is_text:
                self._note_words(name, cells)
            if len(counts) > 1 and _FLAG_HEADING.search(fold(name)):
                self._omissions.note(
                    f"{self._name}: column {name} may mark some rows as withdrawn, but all were"
                    f" read. If it does, give --column 'error={name}' or --column 'valid={name}'."
                )
            causes = [*self._of_times(name, column, cells.head(_COMMONEST), keys)]
            causes += self._of_units(name, rows, counts.drop_nulls().head(_COMMONEST), is_text)
            for cause in causes:
                raise UnusableError(
                    "ambiguous",
                    f"{self._name}: column {name} {cause}, or pass it over with"
                    f" --code '{name}=ignore'",
                )

    def _note_words(self, name: str, cells: pl.Series) -> None:
        if words := sorted(set(cells.str.extract(_DOUBTFUL).str.to_lowercase()) - {None}):
            words = [word.split()[0] if word.startswith("wrong") else word for word in words]
            self._omissions.note(
                f"{self._name}: column {name} says {' or '.join(words[:4])} beside some values,"
                " which were read like the others. If they should not count, name the column with"
                " --column specimen=NAME or --column status=NAME, or take those rows out."
            )

    def _of_times(
        self, name: str, column: pl.Series, cells: pl.Series, keys: pl.DataFrame
    ) -> Iterator[str]:
        roles, heading, times = self._layout.roles, fold(name), keys["time_ms"].drop_nulls()
        if "time" not in roles or times.is_empty():
            return
        if cells.str.contains(r"(?i)^[ap]\.?m\.?$").all() and re.search("am|pm|merid", heading):
            yield "has AM and PM, which would not be applied. Put them in the time column"
        if _ZONE_HEADING.fullmatch(heading) and not (
            self._codes.zone or cells.str.contains(_NO_SHIFT).all()
        ):
            yield "has time zones, which would not be applied. Give --timezone"
        is_clock = _CLOCK_HEADING.fullmatch(heading) or cells.str.contains(_CLOCK).all()
        is_date = "date" in heading and not is_clock
        if "date" in roles or not (is_clock or is_date):
            return
        pairs = keys.select("stay", column.alias("cell")).drop_nulls().unique()
        changes = pairs["stay"].is_duplicated().any()
        if (
            is_clock
            and changes
            and (times % DAY_MS).n_unique() == 1
            and "date" in fold(roles["time"])
        ):
            yield (
                f"seems to have the times of day that {roles['time']} lacks. Give"
                f" --column 'time={name}' --column 'date={roles['time']}'"
            )
        year = str(to_datetime(times[0]).year)
        is_one_day = (times - times.min() < DAY_MS).all()
        if is_date and changes and is_one_day and not cells.str.contains(year).any():
            yield (
                f"has several dates in a stay, while {roles['time']} has one for all. Give"
                f" --column 'date={name}', with only the time of day in {roles['time']}"
            )

    def _of_units(
        self, name: str, rows: pl.DataFrame, counts: pl.DataFrame, is_text: bool
    ) -> Iterator[str]:
        layout, heading = self._layout, fold(name)
        if "age" in layout.roles and re.fullmatch("age(units?|uom)|units?ofage", heading):
            if not as_text(counts["cell"]).str.contains(r"(?i)^[ya]").all():
                yield "has ages that are not in years. Write them as in 18 months"
        elif "unit" not in layout.roles and (
            heading == "unitconceptid" or (is_text and _holds_units(name, counts, layout))
        ):
            remedy = f"Give --column 'unit={name}'"
            if heading == "unitconceptid":
                remedy = "Add a unit column, or give --site examples/replay/omop.toml"
            elif not layout.is_long and len(layout.variables) > 1:
                remedy = "Name it after its variable, as in Temp_unit"
            yield f"holds units, which would not be applied. {remedy}"
        elif layout.is_long and is_text and (found := self._other_unit(name, rows)):
            yield (
                f"speaks of {found[1]} beside values of {found[0]} that state no unit. Give"
                f" --unit '{found[0]}=UNIT'"
            )

    def _other_unit(self, name: str, rows: pl.DataFrame) -> tuple[str, str] | None:
        """A code, and a unit other than its own in a label or a reference range beside it."""
        roles = self._layout.roles
        if "unit" in roles:
            rows = rows.filter(as_label(rows[roles["unit"]]).is_null())
        pairs = pl.DataFrame({"code": as_text(rows[roles["code"]]), "cell": as_text(rows[name])})
        pairs = pairs.filter(pl.col("cell").str.contains(r"/|°|(?i)deg|fahr|kpa"))
        for code, cell in pairs.drop_nulls().unique(maintain_order=True).head(_MOST_PAIRS).rows():
            target = self._codes.target(code)
            variable = target and not target.unit and BY_NAME.get(target.name)
            if not variable or variable.care or self._codes.site.default_units.get(variable.name):
                continue
            for token in _TOKENS.findall(cell[:200]):
                if len(token) > 1 and is_unit(token) and variable.takes(token):
                    middle = sum(variable.normal) / 2
                    try:
                        is_own = variable.convert(middle, token) == variable.convert(middle)
                    except UnusableError:
                        is_own = False
                    if not is_own:
                        return code, token
        return None


def _holds_units(name: str, cells: pl.DataFrame, layout: Layout) -> bool:
    subject = re.sub("|".join(UNIT_WORDS), "", fold(name))
    if not layout.is_long and subject != fold(name) and subject in map(fold, layout.unused):
        return False  # they are those of a column that is not read
    # A lone F may be a sex, and an S a status.
    shortest = 1 if subject != fold(name) else 2
    units = sum(
        count
        for cell, count in cells.rows()
        if (len(cell) >= shortest or cell == "%") and is_unit(cell)
    )
    return bool(units > _UNIT_SHARE * sum(cells["count"]))
