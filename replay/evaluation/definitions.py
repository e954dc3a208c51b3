"""The same alerts, judged under each definition of sepsis that the cohort can be labelled by."""

from dataclasses import replace

import numpy as np
import polars as pl

from replay.evaluation.catching import reach
from replay.evaluation.evaluation import USUAL_CUTOFFS, Evaluation, Figures, median
from replay.evaluation.resampling import Resampler
from replay.evaluation.treatment import first_suspicion_hours

_PREFIX = "onset_ms "  # of a column of `Cohort.stays`, before the definition's name


def by_definition(evaluation: Evaluation, resampler: Resampler) -> dict[str, Figures]:
    stays, figures = evaluation.cohort.stays, {}
    columns = [name for name in stays.columns if name.startswith(_PREFIX)]
    for column in columns:
        cohort = replace(evaluation.cohort, stays=stays.with_columns(onset_ms=pl.col(column)))
        own = replace(evaluation, cohort=cohort)
        news2 = own.in_time(evaluation.rivals["NEWS2"].scores >= USUAL_CUTOFFS["NEWS2"][0])
        acted = first_suspicion_hours(own)
        cases = own.septic & ~np.isnan(acted)
        figures[column.removeprefix(_PREFIX)] = {
            "septic_stays": own.septic.sum(),
            "caught": own.caught.sum(),
            **reach(own, own.caught | own.falsely_alerted, resampler),
            "news2": reach(own, news2, resampler),
            **resampler.figure(
                "alerted_first_share", cases & (own.first_alert_hours < acted), cases
            ),
            "median_lead_hours": median(own.lead_hours),
            "median_lead_hours_interval": resampler.median(own.lead_hours),
        }
    return figures
