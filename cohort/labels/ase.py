"""The CDC's Adult Sepsis Event (Hospital Toolkit for Adult Sepsis Surveillance, 2018)."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

from cohort.labels.antimicrobial_days import ENOUGH_DAYS, AntimicrobialDays
from cohort.labels.infection import EVIDENCE, Suspicion
from cohort.labels.record import Record
from cohort.labels.support import INOTROPE, Spell, infusions, spells, ventilation

WINDOW_DAYS = 2  # either side of the day of a blood culture
COMMUNITY_DAYS = 2  # an onset on hospital day 1 or 2 is of the community
LACTATE = 2.0
COLUMNS = EVIDENCE | {
    "antimicrobial_days": pl.Int32,
    "dysfunction_ms": pl.Int64,
    "dysfunctions": pl.String,
    "community_onset": pl.Boolean,
}

# A variable, how its baseline is chosen, and whether a value is dysfunction beside that baseline.
_CHANGES: dict[str, tuple[str, Callable[[list[float]], float], Callable[[float, float], bool]]] = {
    "creatinine": ("Creatinine", min, lambda value, base: value >= 2 * base),
    "bilirubin": ("Bilirubin_total", min, lambda value, base: value >= max(2, 2 * base)),
    "platelets": ("Platelets", max, lambda value, base: value < 100 <= base and value <= base / 2),
}


def judge(record: Record) -> dict[str, object]:
    if not (taken := record["BloodCulture"].done()):
        return {"evidence": "no blood culture"}
    treatments, organs = AntimicrobialDays(record), _Organs(record)
    last_community_day = record.day(record.start_ms) + COMMUNITY_DAYS - 1
    verdict: dict[str, object] = {}
    for day, culture in sorted({record.day(each[0]): each for each in reversed(taken)}.items()):
        window = range(day - WINDOW_DAYS, day + WINDOW_DAYS + 1)
        if (treatment := treatments.starting_in(window)) is None:
            continue
        suspicion = Suspicion((culture[0], culture[1] or "blood"), treatment.first_dose)
        presumed = {**suspicion.evidence(), "antimicrobial_days": treatment.days}
        # The baselines depend on the kind of onset, and the onset on the baselines.
        found = organs.failing(window, whole_stay=True)
        if record.day(min([suspicion.time_ms, *found.values()])) > last_community_day:
            found = organs.failing(window, whole_stay=False)
        if found:
            onset_ms, names = min(suspicion.time_ms, *found.values()), ", ".join(found)
            days = f"{treatment.days} antimicrobial day{'s' * (treatment.days > 1)}"
            cut_short = ", to the end of care" * (treatment.days < ENOUGH_DAYS)
            return {
                "onset_ms": onset_ms,
                "evidence": f"blood culture; {days}{cut_short}; {names}",
                **presumed,
                "dysfunction_ms": min(found.values()),
                "dysfunctions": names,
                "community_onset": record.day(onset_ms) <= last_community_day,
            }
        verdict = verdict or {
            "evidence": "presumed infection, but no organ dysfunction",
            **presumed,
        }
    return verdict or {"evidence": f"blood culture, but not {ENOUGH_DAYS} antimicrobial days"}


class _Organs:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._results = {
            name: [(time, record.day(time), value) for time, value, _ in record[name].rows()]
            for name, _, _ in _CHANGES.values()
        }
        self._times = {
            "vasopressor": sorted(
                time
                for drug, (running, _) in infusions(record).items()
                if drug != INOTROPE
                for time in self._new(spells(running, record.end_ms))
            ),
            "ventilation": list(self._new(ventilation(record))),
            "lactate": [time for time, value, _ in record["Lactate"].rows() if value >= LACTATE],
        }

    def failing(self, window: range, whole_stay: bool) -> dict[str, int]:
        """When each criterion was first met on these days, in order of time."""
        times = {
            criterion: [time for time in own if self._record.day(time) in window]
            for criterion, own in self._times.items()
        }
        for criterion, (name, baseline_of, is_dysfunction) in _CHANGES.items():
            results = self._results[name]
            within = [(time, value) for time, day, value in results if day in window]
            if within and not (criterion == "creatinine" and self._record.facts.get("esrd")):
                baseline = baseline_of([row[-1] for row in (results if whole_stay else within)])
                times[criterion] = [t for t, value in within if is_dysfunction(value, baseline)]
        firsts = sorted((own[0], criterion) for criterion, own in times.items() if own)
        return {criterion: time for time, criterion in firsts}

    def _new(self, own: Iterable[Spell]) -> Iterator[int]:
        """The starts that follow a whole calendar day without."""
        last_day = 0
        for start_ms, end_ms in own:
            if self._record.day(start_ms) > last_day + 1:
                yield start_ms
            last_day = self._record.day(end_ms)
