"""Piecemeal feeds and the faithfulness of reasons, in intensive care, through the real engine.

Each fold's model meets a sample of the stays that it has not seen. Run cross_validate first.
"""

from collections import Counter

import numpy as np

from benchmarks.model.common import FOLDS, folds_of, open_stays
from benchmarks.model.reasons import removals, tell_removals
from chart.clock import HOUR_MS, MINUTE_MS
from chart.events import Measurements
from model.folder import load_model
from model.measures import WINDOW_HOURS
from stream.engine.loading import build_engine

STAYS_A_FOLD = 800


def main():
    cohort, work = open_stays(__doc__)
    folds, random = folds_of(cohort), np.random.default_rng(0)
    alerted, drops = Counter(), []
    for fold in range(FOLDS):
        engine = build_engine(load_model(work / f"fold{fold}"), "cpu")
        sample = cohort.take(
            np.sort(random.permutation(np.flatnonzero(folds == fold))[:STAYS_A_FOLD])
        )
        drops += removals(engine, sample, random)
        controls = sample.select(sample.stays["onset_ms"].is_null())
        start_ms = controls.stays["start_ms"].to_numpy()[controls.events["stay"]]
        early = controls.events["time_ms"].to_numpy() - start_ms <= WINDOW_HOURS * HOUR_MS
        events = controls.measurements(np.flatnonzero(early))
        alerted["controls"] += len(controls.stays)
        for name, feed in {"whole": events, "piecemeal": piecemeal(events, random)}.items():
            engine.scorer.reset()
            alerted[name] += len({alert.encounter_id for alert in engine.process(feed, {}).alerts})
    print(dict(alerted), f"ratio {alerted['piecemeal'] / alerted['whole']:.2f}")
    tell_removals("icu", drops)


def piecemeal(events, random):
    """One observation a message, each at a random minute of its hour."""
    pieces = [
        Measurements(
            event.encounter_id,
            event.time_ms + minute * MINUTE_MS,
            bytes([variable]),
            [value],
            setting=event.setting,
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


if __name__ == "__main__":
    main()
