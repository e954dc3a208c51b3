"""`python -m benchmarks.episodes DATA`: what the episode rules and the screen cost in pages.

DATA is the PhysioNet 2019 data. Every policy is given the same risks from the shipped model.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from alerts.site import SitePolicy
from chart.clock import DAY_MS, HOUR_MS
from cohort import read_cohort
from cohort.options import ReadOptions
from stream.engine.loading import open_engine

STAYS_AT_ONCE = 500
STEADY_DAYS = 3
STEADY_FROM_HOURS = 3  # on either side of the first page


def decide(engine, admissions, stays):
    """For each stay, the risk after each event and the times of the events that paged."""
    risks, pages = defaultdict(list), defaultdict(list)
    engine.scorer.explain = lambda subjects: [[] for _ in subjects]  # words decide nothing
    for start in range(0, len(stays), STAYS_AT_ONCE):
        engine.scorer.reset()
        group = stays[start : start + STAYS_AT_ONCE]
        events = [admissions[stay[0].encounter_id] for stay in group]
        events += [event for stay in group for event in stay]
        result = engine.process(events, {})
        for event, risk in zip(events[len(group) :], result.risks[len(group) :], strict=True):
            risks[event.encounter_id].append((event.time_ms, risk or 0))
        for position, alert in zip(result.deciding, result.alerts, strict=True):
            if alert.kind != "cleared":
                pages[alert.encounter_id].append(events[position].time_ms)
    return risks, pages


def plain_pages(policy, risks):
    """Hysteresis alone: a page at the threshold, and another when the risk has doubled."""
    count, is_open, paged_ms, paged_risk, low_ms, quiet_until_ms = 0, False, 0, 0, None, -np.inf
    for time_ms, risk in risks:
        has_waited = time_ms - paged_ms >= policy.escalation_hours * HOUR_MS
        has_climbed = has_waited and risk >= policy.escalation_factor * paged_risk
        if risk >= policy.upper and (has_climbed or not (is_open or time_ms < quiet_until_ms)):
            count, is_open, paged_ms, paged_risk = count + 1, True, time_ms, risk
        low_ms = None if risk >= policy.lower else low_ms or time_ms
        if is_open and low_ms and time_ms - low_ms >= policy.hold_hours * HOUR_MS:
            is_open, quiet_until_ms = False, time_ms + policy.quiet_hours * HOUR_MS
    return count


def stay_equally_ill(stay, paged_ms, draw):
    """The stay until just after its first page, and then the hours around that page at random."""
    around = [e for e in stay if abs(e.time_ms - paged_ms) <= STEADY_FROM_HOURS * HOUR_MS]
    last_ms = around[-1].time_ms
    later = range(last_ms + HOUR_MS, last_ms + STEADY_DAYS * DAY_MS + 1, HOUR_MS)
    steady = [replace(draw.choice(around), time_ms=ms, received_ms=ms) for ms in later]
    return [event for event in stay if event.time_ms <= last_ms] + steady


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    given = parser.parse_args()
    cohort = read_cohort(given.data, ReadOptions(split=given.split))
    events, firsts = cohort.measurements(), cohort.first_events
    stays = [events[firsts[n] : firsts[n + 1]] for n in range(len(cohort.stays))]
    admissions = {admission.encounter_id: admission for admission in cohort.admissions()}
    onsets = cohort.stays.select("encounter_id", "onset_ms").rows()
    controls = [name for name, onset_ms in onsets if onset_ms is None]
    days = sum(stay[-1].time_ms - stay[0].time_ms + HOUR_MS for stay in stays) / DAY_MS
    print(f"{len(stays):,} stays, {len(controls):,} controls, {days:,.0f} patient-days")

    engine = open_engine(device="cpu")
    for label, site in (("model alone", SitePolicy(screen=[])), ("with the screen", SitePolicy())):
        engine.site = site
        risks, pages = decide(engine, admissions, stays)
        plain = sum(plain_pages(engine.scales["icu"].policy, own) for own in risks.values())
        count = sum(map(len, pages.values()))
        print(
            f"{label}: {count / days:.4f} pages a patient-day, {count / plain - 1:+.1%} on the"
            f" {plain / days:.4f} of hysteresis alone; {count - len(pages):,} were not a first"
            f" page; {np.mean([name in pages for name in controls]):.1%} of controls were paged"
        )

    draw = random.Random(0)
    paged = [(stay, pages[name][0]) for stay in stays if (name := stay[0].encounter_id) in pages]
    steady = [stay_equally_ill(stay, paged_ms, draw) for stay, paged_ms in paged]
    _, pages = decide(engine, admissions, steady)
    daily = np.zeros((len(steady), STEADY_DAYS), int)
    for number, stay in enumerate(steady):
        for time_ms in pages[stay[0].encounter_id]:
            if (day := (stay[-1].time_ms - time_ms) // DAY_MS) < STEADY_DAYS:
                daily[number, day] += 1
    print(
        f"equally ill: {len(steady):,} stays, {daily.mean():.2f} pages a day,"
        f" {daily.max()} at most; {(daily > 2).sum()} days had more than two"
    )


if __name__ == "__main__":
    main()
