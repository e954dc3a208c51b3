"""Whether the contributors that an alert names are what its risk rests on."""

from collections import Counter, defaultdict

import numpy as np
from scipy.special import logit

from chart.clock import to_ms
from chart.timeline import Timeline
from chart.variables import BY_NAME


def removals(engine, cohort, random):
    """For each alert that the model raises, how far its logit falls without the top three
    variables, how far without three others, and the basis of its first reason."""
    events, drops = defaultdict(list), []
    for event in (measurements := cohort.measurements()):
        events[event.encounter_id].append(event)
    ages = dict(cohort.stays["encounter_id", "age"].iter_rows())
    for alert in engine.process([*cohort.admissions(), *measurements], {}).alerts:
        if (alert.kind, alert.source) != ("raised", "model"):
            continue
        seen = [e for e in events[alert.encounter_id] if e.time_ms <= to_ms(alert.time)]
        top = {BY_NAME[contributor.variable].id for contributor in alert.contributors[:3]}
        others = sorted({variable for event in seen for variable in event.variables} - top)
        if len(others) >= 3:
            for removed in (top, set(random.choice(others, 3, replace=False))):
                timeline = without(removed, seen)
                engine.scorer.queue(timeline, None, alert.setting, ages[alert.encounter_id])
            basis = alert.contributors[0].basis if alert.contributors else "none"
            drops.append((*logit(alert.risk) - logit(engine.scorer.run()), basis))
    engine.scorer.reset()
    return drops


def without(removed, events):
    timeline = Timeline()
    for event in events:
        for variable, value in zip(event.variables, event.values, strict=True):
            if variable not in removed:
                timeline.add(event.time_ms, bytes([variable]), [value])
    return timeline


def tell_removals(setting, drops):
    top, other, bases = zip(*drops, strict=True)
    print(
        f"{setting}, {len(drops):,} alerts: the logit falls {np.mean(top):.2f} without the top",
        f"three and {np.mean(other):.2f} without three others. First reasons:",
        dict(Counter(bases)),
    )
