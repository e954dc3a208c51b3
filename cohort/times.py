"""Times as sites export them, turned into milliseconds since 1970."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl

from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS, to_ms
from chart.errors import UnusableError
from cohort.cells import as_name
from cohort.omissions import Omissions
from cohort.options import TIME_FORMATS, ReadOptions

# Where a file counts hours and has no dates, as PhysioNet's do, its hour 0 is put here.
ORIGIN_MS = to_ms(datetime(2020, 1, 1, tzinfo=UTC))

_EARLIEST_MS, _LATEST_MS = (to_ms(datetime(year, 1, 1, tzinfo=UTC)) for year in (1800, 3000))
_EXCEL_ORIGIN_MS = to_ms(datetime(1899, 12, 30, tzinfo=UTC))
_COUNTED = {
    "days": DAY_MS,
    "hours": HOUR_MS,
    "minutes": MINUTE_MS,
    "seconds": 1000,
    "milliseconds": 1,
}
_UNIX_RANGES = {1000: (1e9, 1e10), 1: (1e12, 1e13)}  # since 2001, by milliseconds to the unit
_HHMM, _HHMMSS = r"^([01]\d|2[0-4])[0-5]\d$", r"^([01]\d|2[0-4])([0-5]\d){2}$"
_ENOUGH_CLOCKS = 12  # so many counts of minutes would not all pass for HHMM
# What spreadsheets and databases put before a time of day.
_NO_YEAR = "(?:0001|1753|1899|1900|1904|1970)"
_MIDNIGHT = r"[ T]0?0:00(:00(\.0+)?)?(Z| ?UTC| ?\+00(:?00)?)?$| 12:00(:00)? AM$"
_NO_DATE = rf"^(?:{_NO_YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\w+[-/.]{_NO_YEAR})[ T]*"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?P<mark>[T ])\d\d:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?"
    r"(?P<zone>Z|[-+][\d:]+)?"
)
_ZONE = r"\s*(?P<zone>z|utc|gmt|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?)?$"
_SPELLED = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]*)"
    r"(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]*(?P<c>\d{4}|\d{1,2})"
    r"(?:(?:[t_:, ]+|\s+at\s+)(?P<hour>\d{1,2})[:.h]?(?P<minute>\d\d)"
    r"(?:[:.]?(?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<half>[ap]\.?m\.?)?)?" + _ZONE
)
_COMPACT = r"^((?:19|2\d)\d\d)(\d\d)(\d\d)t?(\d{4}(?:\d\d(?:\.\d+)?)?)?(z|[-+]\d{4})?$"
_FULL_DATE = r"^(\d{4}[-/.]\d|\d{1,2}[-/.]\d{1,2}[-/.]\d|\d{8})|(?:" + "|".join(_MONTHS) + ")"


class Times:
    """Reads one table's times. `all_times` gives them again, to settle the order of a date."""

    def __init__(
        self,
        options: ReadOptions,
        zone: ZoneInfo | None,
        omissions: Omissions,
        all_times: Callable[[], Iterable[pl.Series]],
    ) -> None:
        self._format, self._order = options.time_format, options.date_order
        self._zone, self._omissions, self._all_times = zone, omissions, all_times
        self._clock_padding: str | None = None

    def read(self, column: pl.Series) -> pl.Series:
        """Null where a cell is empty or is not a time."""
        if column.dtype == pl.Date or isinstance(column.dtype, pl.Datetime):
            stamps = column.cast(pl.Datetime("ms")) if column.dtype == pl.Date else column
            zoned = getattr(stamps.dtype, "time_zone", None)
            times = stamps.dt.epoch("ms") if zoned else self._localise(stamps.dt.epoch("ms"))
        else:
            cells = column.cast(pl.String)
            times = self._read_iso(cells)
            if len(texts := cells.filter(times.is_null()).drop_nulls().unique()):
                read = self._read_texts(_tidy(texts))
                times = times.fill_null(cells.replace_strict(texts, read, default=None))
        return times.set(~times.is_between(_EARLIEST_MS, _LATEST_MS).fill_null(False), None)

    def read_apart(
        self, dates: pl.Series, clocks: pl.Series, all_clocks: Callable[[], Iterable[pl.Series]]
    ) -> pl.Series:
        """Times of day with their dates. A cell that has a real date of its own keeps it."""
        given = as_name(clocks)
        clock = given.str.replace(_NO_DATE, "")
        dated = clock.str.to_lowercase().str.contains(_FULL_DATE).fill_null(False)
        day = as_name(dates).str.replace(_MIDNIGHT, "")
        if self._format in (*_COUNTED, "excel"):
            options = ReadOptions(
                date_order=self._order, time_format="excel" if self._format == "excel" else None
            )
            plain = Times(options, None, Omissions(), self._all_times)
            count = clock.str.replace(",", ".").cast(pl.Float64, strict=False)
            since = _whole(count * _COUNTED.get(self._format, DAY_MS))
            if self._format == "excel":
                since = _whole(since % DAY_MS / 1000) * 1000
            since = since.fill_null(plain.read("1970-01-01 " + clock))
            return self._localise(plain.read(day) + since)
        if self._format:
            return self.read(clock.zip_with(dated, day + " " + clock))
        bare = clock.str.contains(r"^\d{1,8}([.,]\d+)?$").fill_null(False)
        if bare.any():
            clock = clock.str.zfill(len(self._padding(clocks.name, all_clocks))).zip_with(
                bare, clock
            )
        times = self.read(clock.zip_with(dated & ~bare, day + " " + clock))
        if dated.any():
            self._check_dates_agree(
                times.filter(dated),
                self.read(day.filter(dated) + " 00:00"),
                clocks.name,
                dates.name,
            )
        return times

    def _padding(self, column: str, all_clocks: Callable[[], Iterable[pl.Series]]) -> str:
        if self._clock_padding is None:
            cells = pl.concat([as_name(each).unique() for each in all_clocks()]).unique()
            bare = cells.filter(cells.str.contains(r"^\d{1,8}([.,]\d+)?$"))
            self._clock_padding = _clocks_are_written_as(bare)
        if self._clock_padding is None:
            raise UnusableError(
                "ambiguous",
                f"the numbers in column {column} may be clock times, or count from midnight. Give"
                " --time-format seconds, minutes, hours or days, or a pattern for the date and"
                " the time, such as '%Y-%m-%d %H%M'",
            )
        return self._clock_padding

    def _check_dates_agree(self, times: pl.Series, days: pl.Series, time: str, date: str) -> None:
        apart = ((times - days) / DAY_MS - 0.5).abs().drop_nulls()
        one_day = times.count() and (times - times.min() < DAY_MS).all() and days.n_unique() > 1
        if (apart > 2).sum() > len(apart) / 2 or (one_day and (apart > 0.5).any()):
            raise UnusableError(
                "ambiguous",
                f"columns {time} and {date} give different dates. Take the wrong one out of"
                f" {time}, or pass {date} over with --code '{date}=ignore'",
            )

    def _read_iso(self, cells: pl.Series) -> pl.Series:
        """A quick pass for the cells that are in ISO 8601, spelt as the first one is."""
        first = _ISO.fullmatch(cells.drop_nulls().head(1).str.join().item())
        if self._format or not first:
            return pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
        seconds = ":%S%.f" if first["fraction"] else ":%S" if first["seconds"] else ""
        pattern = f"%Y-%m-%d{first['mark']}%H:%M{seconds}{'%#z' if first['zone'] else ''}"
        return self.read(cells.str.to_datetime(pattern, time_unit="ms", strict=False, cache=False))

    def _read_texts(self, texts: pl.Series) -> pl.Series:
        number = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if self._format in _COUNTED:
            times = _whole(number * _COUNTED[self._format] + ORIGIN_MS)
        elif self._format == "excel":
            local = _whole((number * DAY_MS / 1000).round() * 1000 + _EXCEL_ORIGIN_MS)
            times = self._localise(local)
        elif self._format == "unix":
            times = _whole(number.zip_with(number > 1e11, number * 1000))
        elif self._format:
            return self._read_pattern(texts, self._format)
        else:
            times = _read_unix(texts, number)
            if times.count():
                self._omissions.note(
                    f"The numbers in {texts.name} are read as Unix time, which counts from 1970."
                    " If they count from another start, give their unit with --time-format."
                )
        return times.fill_null(self._read_spelled(texts))

    def _read_pattern(self, texts: pl.Series, pattern: str) -> pl.Series:
        try:
            stamps = texts.str.to_uppercase().str.to_datetime(pattern, time_unit="ms", strict=False)
        except pl.exceptions.PolarsError:
            raise UnusableError(
                "bad_option", f"--time-format takes {TIME_FORMATS} of strftime"
            ) from None
        return self.read(stamps)

    def _read_spelled(self, texts: pl.Series) -> pl.Series:
        parts = _split(texts)
        if parts["a"].count() and not parts["hour"].count():
            self._omissions.note(f"Dates with no time of day in {texts.name} are read as 00:00.")
        a, b, c = (pl.col(name).cast(pl.Int32, strict=False) for name in "abc")
        year_first = pl.col("a").str.len_bytes().eq(4) & a.is_not_null()
        undecided = parts.select((~year_first & (a != b)).any()).item()
        day_first = undecided and self._date_order(texts.name) == "dmy"
        month = pl.coalesce(
            _month("a"), _month("b"), pl.when(year_first | day_first).then(b).otherwise(a)
        )
        day = pl.when(year_first).then(c).when(b.is_null() | (a.is_not_null() & day_first)).then(a)
        year = pl.when(year_first).then(a).when(c > 99).then(c).otherwise(c + 2000)
        date = pl.format("{}-{}-{}", year, month, day.otherwise(b)).str.to_date("%F", strict=False)

        hour, minute = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute"))
        second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
        afternoon = pl.col("half").str.starts_with("p").cast(pl.Int64)
        clock = pl.coalesce(hour % 12 + 12 * afternoon, hour) * HOUR_MS + minute * MINUTE_MS
        clock += (second * 1000 + 1e-6).cast(pl.Int64)
        valid = (minute < 60) & (second < 61) & (clock <= DAY_MS)

        zone = pl.col("zone").str.replace_all("[a-z:]", "").str.pad_end(5, "0")
        offset = zone.str.slice(1, 2).cast(pl.Int64) * 60 + zone.str.slice(3).cast(pl.Int64)
        offset *= pl.when(zone.str.starts_with("-")).then(-MINUTE_MS).otherwise(MINUTE_MS)
        read = parts.select(local=pl.when(valid).then(date.dt.epoch("ms") + clock), offset=offset)
        unzoned = read["local"].set(read["offset"].is_not_null(), None)
        return (read["local"] - read["offset"]).fill_null(self._localise(unzoned))

    def _date_order(self, column: str) -> str | None:
        if self._order is None:
            days_first = months_first = False
            only_dots = True
            for cells in self._all_times():
                parts = _split(_tidy(cells.cast(pl.String).drop_nulls().unique()))
                a, b = (parts[name].cast(pl.Int32, strict=False) for name in "ab")
                _refuse_short_year_first(parts, column)
                days_first |= (a.is_between(13, 31) & (b <= 12)).any()
                months_first |= (b.is_between(13, 31) & (a <= 12)).any()
                only_dots &= (parts["mark"].filter((a <= 31) & (b <= 31)) == ".").all()
            if days_first == months_first and (days_first or not only_dots):
                raise UnusableError(
                    "ambiguous",
                    f"the dates in column {column} may have the day or the month first."
                    " Give --date-order dmy or --date-order mdy",
                )
            self._order = "mdy" if months_first else "dmy"
        return self._order

    def _localise(self, local_ms: pl.Series) -> pl.Series:
        if self._zone is None:
            return local_ms
        key = self._zone.key

        def to_utc(shift_ms: int = 0, later: bool = False) -> pl.Series:
            stamps = (local_ms - shift_ms).cast(pl.Datetime("ms"))
            zoned = stamps.dt.replace_time_zone(
                key, ambiguous="latest" if later else "earliest", non_existent="null"
            )
            return zoned.dt.epoch("ms") + shift_ms

        times = to_utc()
        if (times != to_utc(later=True)).any():
            self._omissions.note(
                "Times in the hour that repeats when clocks go back are read as its first pass."
            )
        # A time in the hour that clocks skip comes from a clock not yet put forward.
        return times.fill_null(to_utc(HOUR_MS))


def _read_unix(texts: pl.Series, number: pl.Series) -> pl.Series:
    """Seconds or milliseconds since 1970, where the numbers can be nothing else."""
    times = pl.repeat(None, len(number), dtype=pl.Int64, eager=True)
    for unit_ms, (low, high) in _UNIX_RANGES.items():
        fits = number.is_between(low, high).fill_null(False)
        own, spelt = number.filter(fits), texts.filter(fits)
        if own.is_empty():
            continue
        counts_up = (number.is_between(1, low, "none") & ~texts.str.contains(_COMPACT)).any()
        are_milliseconds = unit_ms > 1 and len(own) > 1 and (own % 1000 == 0).all()
        are_dates = unit_ms > 1 and any(
            not spelled.str.to_datetime(pattern, strict=False).has_nulls()
            for spelled, pattern in ((spelt + "00", "%Y%m%d%H%M"), (spelt, "%y%m%d%H%M"))
        )
        if (counts_up and not times.count()) or are_milliseconds or are_dates:
            raise UnusableError(
                "ambiguous",
                f"the numbers in column {texts.name} may count from 1970 or from another start, or"
                f" spell a date. Give --time-format: {TIME_FORMATS}",
            )
        times = _whole(number * unit_ms).zip_with(fits, times)
    return times


def _clocks_are_written_as(cells: pl.Series) -> str | None:
    """The zeros to pad bare numbers to, if they can only be clock times such as 930 or 9.30."""
    number = cells.str.replace(",", ".").cast(pl.Float64)
    if cells.str.contains(r"^\d+$").all():
        varied = len(cells) >= _ENOUGH_CLOCKS and (number > 100).any()
        for digits, pattern, units_a_day in ((4, _HHMM, 1440), (6, _HHMMSS, 86_400)):
            padded = cells.str.contains(rf"^0\d{{{digits - 1}}}$").any()
            fits = cells.str.zfill(digits).str.contains(pattern).all()
            if fits and (padded or varied or (number > units_a_day).any()):
                return "0" * digits
    elif cells.str.contains(r"^\d\d?\.[0-5]\d$").all() and (number > 1).any():
        quarters = cells.str.contains(r"\.(00|25|50)$").all() and (number % 1 > 0).any()
        return None if quarters else ""
    return None


def _tidy(texts: pl.Series) -> pl.Series:
    return texts.str.replace_all(r"\s+", " ").str.strip_chars().str.to_lowercase()


def _split(texts: pl.Series) -> pl.DataFrame:
    spaced = texts.str.replace(_COMPACT, "${1}-${2}-${3} ${4}${5}")
    bare_number = spaced.str.contains(r"^[\d]*[.,]?\d*$")
    return spaced.set(bare_number, None).str.extract_groups(_SPELLED).struct.unnest()


def _refuse_short_year_first(parts: pl.DataFrame, column: str) -> None:
    """Days vary more than years, so many "years" and few "days" betray 24/03/15."""
    short = parts.filter(pl.all_horizontal(pl.col("a", "b", "c").str.contains(r"^\d\d$")))
    if short["c"].n_unique() > short["a"].n_unique() and (short["b"] <= "12").all():
        raise UnusableError(
            "ambiguous",
            f"the dates in column {column} may have the year first. Give --date-order, or"
            " --time-format '%y/%m/%d %H:%M'",
        )


def _month(column: str) -> pl.Expr:
    return pl.col(column).str.slice(0, 3).replace_strict(_MONTHS, list(range(1, 13)), default=None)


def _whole(numbers: pl.Series) -> pl.Series:
    return numbers.round().cast(pl.Int64, strict=False)
