"""Takes the false clock out of a cohort.

Records without sepsis tend to end early, so late hours look dangerous whatever the patient's
state. Training adds this offset to the logit, which leaves the model nothing to gain from
telling the time. Serving leaves it out.
"""

import numpy as np

from model.measures import Outcomes

_EDGES_HOURS = np.array([12, *range(40, 72, 3), 96])  # the first span is the reference
_PRIOR_ROWS = 10  # holds a thinly observed span near the reference


def hour_offsets(outcomes: Outcomes, horizon_hours: float, hours: np.ndarray) -> np.ndarray:
    """For each of `hours`, how much higher the cohort's log-odds of onset are by then."""
    ahead = outcomes.hours_to_onset
    span = np.digitize(outcomes.hours[ahead > 0], _EDGES_HOURS)
    positive = ahead[ahead > 0] <= horizon_hours
    spans = len(_EDGES_HOURS) + 1
    onsets, others = np.bincount(span, positive, spans), np.bincount(span, ~positive, spans)
    overall = onsets.sum() / others.sum()
    reference = (onsets[1] + _PRIOR_ROWS) / (others[1] + _PRIOR_ROWS / overall)
    offsets = np.log((onsets + _PRIOR_ROWS) / (others * reference + _PRIOR_ROWS))
    offsets[:2] = 0
    return np.asarray(offsets[np.digitize(hours, _EDGES_HOURS)], np.float32)
