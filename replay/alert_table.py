"""Alerts as a table, be they a replay's or a live system's."""

from collections.abc import Iterable

import polars as pl

from alerts.record import Alert, encode_alert
from chart.clock import to_ms

IS_PAGE = pl.col("kind") != "cleared"  # or, in a table of held decisions, would have been one

_COLUMNS = pl.Schema(
    {
        **dict.fromkeys(
            ("encounter_id", "episode_id", "kind", "source", "held", "ward"), pl.String()
        ),
        **dict.fromkeys(("sequence", "clock_ms", "emitted_ms"), pl.Int64()),
        "json": pl.Binary(),
    }
)


def alert_table(alerts: Iterable[Alert]) -> pl.DataFrame:
    rows = [
        (
            *(a.encounter_id, a.episode_id, a.kind, a.source, a.held, a.ward, a.sequence),
            *(to_ms(time or a.time) for time in (a.clock, a.emitted_at)),
            encode_alert(a),
        )
        for a in alerts
    ]
    return pl.DataFrame(rows, _COLUMNS, orient="row")
