"""Times as sites export them, turned into milliseconds since 1970."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl

from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS, to_ms
from chart.errors import UnusableError
from cohort.numbers import MISSING
from cohort.omissions import Omissions
from cohort.options import ReadOptions

# Where a file counts hours and has no dates, as PhysioNet's do, its hour 0 is put here.
ORIGIN_MS = to_ms(datetime(2020, 1, 1, tzinfo=UTC))

_EARLIEST_MS, _LATEST_MS = (to_ms(datetime(year, 1, 1, tzinfo=UTC)) for year in (1800, 3000))
_EXCEL_ORIGIN_MS = to_ms(datetime(1899, 12, 30, tzinfo=UTC))
_COUNTED = {"hours": HOUR_MS, "minutes": MINUTE_MS}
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
            return _whole(number * _COUNTED[self._format] + ORIGIN_MS)
        if self._format and self._format != "excel":
            return self._read_pattern(texts, self._format)
        # Seconds or milliseconds since 1970 cannot be taken for anything else.
        count = pl.lit(number)
        times = pl.select(
            pl.when(count.is_between(1e8, 1e10))
            .then(count * 1000)
            .when(count.is_between(1e12, 1e13))
            .then(count)
        ).to_series()
        times = _whole(times)
        if self._format == "excel":
            local = _whole((number * DAY_MS / 1000).round() * 1000 + _EXCEL_ORIGIN_MS)
            times = self._localise(local)
        return times.fill_null(self._read_spelled(texts))

    def _read_pattern(self, texts: pl.Series, pattern: str) -> pl.Series:
        try:
            stamps = texts.str.to_uppercase().str.to_datetime(pattern, time_unit="ms", strict=False)
        except pl.exceptions.PolarsError:
            raise UnusableError(
                "bad_option", "--time-format takes excel, hours, minutes or a strftime pattern"
            ) from None
        return self.read(stamps)

    def _read_spelled(self, texts: pl.Series) -> pl.Series:
        parts = _split(texts)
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

    def _date_order(self, column: str) -> str:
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


def is_filled(column: pl.Series) -> pl.Series:
    """Which cells hold something, be it usable or not."""
    if column.dtype == pl.String:
        return ~column.str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(True)
    return column.is_not_nan().fill_null(False) if column.dtype.is_float() else column.is_not_null()


def join_date(dates: pl.Series, times: pl.Series) -> pl.Series:
    """Times of day with their dates. A cell that has its own date keeps it."""
    if times.dtype not in (pl.String, pl.Time):
        return times
    time, date = pl.lit(times.cast(pl.String)), pl.lit(dates.cast(pl.String))
    day = date.str.strip_chars().str.replace(r"[ T]00:00(:00(\.0+)?)?$", "")
    dated = time.str.to_lowercase().str.contains(_FULL_DATE)
    joined = pl.when(dated).then(time).otherwise(day + " " + time.str.strip_chars())
    return pl.select(joined).to_series().alias(times.name)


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
