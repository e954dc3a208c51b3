"""Turns orders, administrations and infusion records into care events."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from unicodedata import normalize
from zoneinfo import ZoneInfo

import polars as pl

from chart.antimicrobials import agents_in
from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS
from chart.codemap import CodeMap
from chart.drugs import Treatment, find_treatment
from chart.errors import ParseIssue
from chart.terminology import Coding
from cohort.extract.description import Antibiotics, Infusions, Lasting
from cohort.extract.part import Part
from cohort.extract.placing import NEVER_MS, day_of
from cohort.labels.conventions import Order
from cohort.omissions import Omissions
from cohort.tables import ROW

EVENT = ("encounter_id", "time", "code", "value", "unit", "text")
MOST_DAYS_OF_AN_ORDER = 120

_ZERO = r"(?i)^(0*[.,]?0*|no|n|false|off|stopped)$"
_MEANING = pl.Schema(
    dict.fromkeys(["drug", "route", "code", "text", "rate_code", "doubt"], pl.String)
    | {"may_be_bolus": pl.Boolean}
)
_OPTIONAL = pl.Schema(
    dict.fromkeys(["end", "end_date"], pl.Int64)
    | dict.fromkeys(["rate", "unit", "text"], pl.String)
)


class Treatments:
    """Gathers the rows of every table, since one table's may continue or repeat another's."""

    def __init__(self, codes: CodeMap, zone: ZoneInfo | None, omissions: Omissions) -> None:
        self._meaning = cache(partial(_meaning, codes))
        self._zone, self._omissions = zone, omissions
        self._doses: list[pl.DataFrame] = []
        self._starts: list[pl.DataFrame] = []
        self._states: list[pl.DataFrame] = []

    def among(self, given: pl.DataFrame, part: Part) -> pl.DataFrame:
        """The rows whose drug and route are of this part's kind, with what they amount to."""
        on = ["drug", "route"]
        pairs = given.select(on).drop_nulls("drug").unique().rows()
        known = pl.DataFrame([(*p, *self._meaning(*p)) for p in pairs], _MEANING, orient="row")
        found = given.join(known, on, nulls_equal=True, maintain_order="left").drop(on)
        doubts = found.drop_nulls("doubt").group_by("doubt").agg(pl.len(), pl.min(ROW))
        for doubt, count, row in doubts.sort(ROW).rows():
            self._omissions.add(count, "rows", doubt, part.table.locate(row))
        if isinstance(part.rows, Antibiotics):
            return found.filter(code="Antibiotic")
        return found.filter((pl.col("code") == "Vasopressor") | pl.col("rate_code").is_not_null())

    def add(self, rows: pl.DataFrame, entry: Antibiotics | Lasting) -> None:
        """`rows` have been placed in their stays."""
        rows = pl.concat([pl.DataFrame(schema=_OPTIONAL), rows], how="diagonal")
        if isinstance(entry, Antibiotics):
            end = pl.coalesce("end", day_of("end_date", self._zone) + DAY_MS - 1)
            self._doses.append(rows.select("encounter_id", "time", "dated", "text", end, "until"))
            if entry.are_orders:
                that_day = pl.max_horizontal(
                    day_of("time", self._zone), pl.min_horizontal("since", "time")
                )
                start = pl.when("dated").then(that_day).otherwise("time").alias("time")
                self._starts.append(rows.select("encounter_id", start, "text", ~pl.col("dated")))
            return
        if isinstance(entry, Infusions):
            rows = _infusion_states(rows)
        gap_ms = pl.lit(entry.gap_hours and round(entry.gap_hours * HOUR_MS), pl.Int64)
        self._states.append(rows.select(*EVENT, "end", gap=gap_ms))

    def orders(self) -> dict[str, list[Order]]:
        found = defaultdict(list)
        for starts in self._starts:
            for encounter_id, *order in starts.iter_rows():
                found[encounter_id].append(Order(*order))
        return {encounter_id: sorted(set(own)) for encounter_id, own in found.items()}

    def events(self) -> Iterator[pl.DataFrame]:
        if any(map(len, self._doses)):
            yield _doses(pl.concat(self._doses), self._zone)
        if any(map(len, self._states)):
            yield _changes(pl.concat(self._states))


def _meaning(codes: CodeMap, drug: str, route: str | None) -> tuple[str | bool | None, ...]:
    drug = normalize("NFKC", drug)
    coding = Coding("", "", drug) if re.search(r"[^\W\d_]{3}", drug) else Coding.bare(drug)
    found: Treatment | ParseIssue = find_treatment(codes, (coding,), (route,) if route else ())
    if isinstance(found, Treatment):
        return found.variable, found.text, found.rate, None, found.may_be_bolus
    doubt = f"the route {route!r:.40} is not known: {found.detail}"
    return None, None, None, doubt if found.reason == "unknown_route" else None, False


def _doses(orders: pl.DataFrame, zone: ZoneInfo | None) -> pl.DataFrame:
    """An EVENT for each dose given, and one for each day of an order.

    `orders` has encounter_id, time, dated, text, end and `until`, the stay's end. A day for which
    a drug has a dose with a time of its own gets none that is inferred.
    """
    last = pl.min_horizontal(pl.coalesce("end", "time"), "until")
    orders = orders.with_columns(
        step=pl.when("dated").then(day_of("time", zone) + DAY_MS // 2).otherwise("time")
    )
    # An order's last day counts whatever the hour, where only its dates are known.
    reach = pl.when("dated").then(last + DAY_MS // 2).otherwise(last) - pl.col("step")
    days = (reach // DAY_MS).clip(0, MOST_DAYS_OF_AN_ORDER)
    each = orders.with_columns(day=pl.int_ranges(0, days + 1)).explode("day")
    later = pl.min_horizontal(pl.col("step") + pl.col("day") * DAY_MS, "until")
    agents = {text: _agent(text) for text in each["text"].unique()}
    each = each.with_columns(
        time=pl.when(pl.col("day") > 0).then(later).otherwise("time"),
        inferred=pl.col("dated") | (pl.col("day") > 0),
        agent=pl.col("text").replace_strict(agents, return_dtype=pl.String),
    ).with_columns(day=day_of("time", zone))
    none_timed = pl.col("inferred").all().over("encounter_id", "agent", "day")
    return (
        each.filter(~pl.col("inferred") | none_timed)
        .with_columns(code=pl.lit("Antibiotic"), value=pl.lit("1"), unit=pl.lit(None, pl.String))
        .select(EVENT)
        .unique(maintain_order=True)
    )


def _agent(text: str) -> str:
    return next((agent.name for agent in agents_in(text)), text)


def _infusion_states(rows: pl.DataFrame) -> pl.DataFrame:
    """As states of Vasopressor and of that drug's rate. A single push is no infusion."""
    is_brief = (pl.col("end") - pl.col("time") <= MINUTE_MS).fill_null(True)
    rows = rows.filter(~(pl.col("may_be_bolus") & pl.col("rate").is_null() & is_brief))
    stopped = pl.col("rate").str.contains(_ZERO).fill_null(False)
    running = rows.filter(code="Vasopressor").with_columns(
        value=pl.when(stopped).then(pl.lit("0")).otherwise(pl.lit("1")),
        unit=pl.lit(None, pl.String),
    )
    rates = rows.with_columns(code="rate_code", value="rate", text=pl.lit(None, pl.String))
    return pl.concat([running, rates.drop_nulls(["code", "value"])], how="diagonal")


def _changes(states: pl.DataFrame) -> pl.DataFrame:
    """An EVENT wherever a state begins or changes, and one of 0 where it ends.

    `states` has EVENT, `end` and `gap`. Rows that overlap, or lie within the gap, are one spell.
    """
    same, time = ["encounter_id", "code", "text"], pl.col("time")
    is_open = pl.col("end").is_null() & pl.col("gap").is_null()
    end = pl.max_horizontal("end", time + MINUTE_MS)
    rows = (
        states.with_columns(on=~pl.col("value").str.contains(_ZERO))
        .with_columns(end=pl.when(is_open).then(NEVER_MS).otherwise(end))
        .sort(*same, "time", "on", "value")
        .with_columns(spell=(~pl.col("on")).cum_sum())
    )
    covered = pl.col("end").cum_max().over(*same, "spell", "on")
    reach = (pl.col("end") + pl.col("gap").fill_null(0)).cum_max().over(*same, "spell", "on")
    lapses = (time.shift(-1).over(same).fill_null(NEVER_MS) > reach) & pl.col("on")
    stops = rows.with_columns(lapses=lapses, time=covered).filter("lapses")
    every = (
        pl.concat([rows, stops.drop("lapses").with_columns(on=False)])
        .with_columns(
            value=pl.when("on").then("value").otherwise(pl.lit("0")),
            unit=pl.when("on").then("unit"),
        )
        .sort(*same, "time", "on", "value")
        .unique([*same, "time"], keep="last", maintain_order=True)
    )
    is_news = pl.col("value") != pl.col("value").shift().over(same).fill_null("0")
    return every.filter(is_news).select(EVENT)
