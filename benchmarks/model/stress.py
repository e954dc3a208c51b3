"""Piecemeal feeds and the faithfulness of reasons, through the real engine.

Each fold's model meets a sample of the stays that it has not seen. Run cross_validate first.
"""

from collections import Counter

import numpy as np
from scipy.special import logit

from benchmarks.model.common import FOLDS, folds_of, open_stays
from chart.clock import HOUR_MS, MINUTE_MS, to_ms
from chart.events import Measurements
from chart.timeline import Timeline
from chart.variables import BY_NAME
from model.folder import load_model
from model.measures import WINDOW_HOURS
from stream.engine.loading import build_engine

STAYS_A_FOLD = 800


def main():
    cohort, work = open_stays(__doc__)
    folds, random = folds_of(cohort), np.random.default_rng(0)
    alerted, drops, bases = Counter(), [], Counter()
    for fold in range(FOLDS):
        engine = build_engine(load_model(work / f"fold{fold}"), "cpu")
        sample = cohort.take(
            np.sort(random.permutation(np.flatnonzero(folds == fold))[:STAYS_A_FOLD])
        )
        encounters = {}
        for alert in engine.process(sample.measurements(), encounters).alerts:
            if alert.kind == "raised":
                bases[alert.contributors[0].basis if alert.contributors else "none"] += 1
                timeline = encounters[alert.encounter_id].chart.timeline
                drops += removals(engine.scorer, alert, timeline, random)
        controls = sample.select(sample.stays["onset_ms"].is_null())
        start_ms = controls.stays["start_ms"].to_numpy()[controls.events["stay"]]
        early = controls.events["time_ms"].to_numpy() - start_ms <= WINDOW_HOURS * HOUR_MS
        events = controls.measurements(np.flatnonzero(early))
        alerted["controls"] += len(controls.stays)
        for name, feed in {"whole": events, "piecemeal": piecemeal(events, random)}.items():
            engine.scorer.reset()
            alerted[name] += len({alert.encounter_id for alert in engine.process(feed, {}).alerts})
    print(dict(alerted), f"ratio {alerted['piecemeal'] / alerted['whole']:.2f}")
    top, other = np.mean(drops, axis=0)
    print(
        f"{len(drops)} alerts: the logit falls {top:.2f} without the top three, {other:.2f} others"
    )
    print("First reasons:", dict(bases))


def piecemeal(events, random):
    """One observation a message, each at a random minute of its hour."""
    pieces = [
        Measurements(
            event.encounter_id, event.time_ms + minute * MINUTE_MS, bytes([variable]), [value]
        )
        for event in events
        for variable, value, minute in zip(
            event.variables,
            event.values,
            random.integers(60, size=len(event.values)).tolist(),
            strict=True,
        )
    ]
    return sorted(pieces, key=lambda piece: piece.time_ms)


def removals(scorer, alert, timeline, random):
    """How far the logit falls without the top three variables, and without three others."""
    readings = [reading for reading in timeline.readings() if reading.time_ms <= to_ms(alert.time)]
    top = {BY_NAME[contributor.variable].id for contributor in alert.contributors[:3]}
    others = sorted({reading.variable for reading in readings} - top)
    if len(others) <= 3:
        return []
    for removed in (top, set(random.choice(others, 3, replace=False))):
        copy = Timeline()
        for reading in readings:
            if reading.variable not in removed:
                copy.insert(*reading)
        scorer.queue(copy, None)
    return [logit(alert.risk) - logit(scorer.run())]


if __name__ == "__main__":
    main()
