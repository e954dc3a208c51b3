"""The folder that `stream.export` writes: a subfolder for each time that it ran."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from chart.errors import UnusableError
from cohort.history import survivors

VERSION = 1
MARKER = "export.json"
HISTORY, ALERTS, ANSWERS, CURSOR = "history", "alerts.jsonl", "answers.jsonl", "cursor.json"
SHADOW = "shadow-"  # before the name of a shadow's subfolder, which has its ALERTS and CURSOR


@dataclass(frozen=True)
class ExportFolder:
    path: Path

    @classmethod
    def at(cls, path: Path) -> "ExportFolder | None":
        """None where the path is something else."""
        if not (path / MARKER).is_file():
            return None
        try:
            version = json.loads((path / MARKER).read_bytes())["version"]
        except (ValueError, LookupError, TypeError):
            raise UnusableError("bad_file", f"{path / MARKER} is damaged") from None
        if version != VERSION:
            raise UnusableError("bad_file", f"{path} was exported by a newer release than this")
        return cls(path)

    def files(self, pattern: str) -> list[Path]:
        """Those of every finished run, oldest first."""
        return sorted(self.path.glob(f"[0-9]*/{pattern}"))

    def history(self, month: str | None) -> pl.DataFrame:
        """Of every stay, or of those that had an event in or about a month."""
        try:
            rows = pl.scan_parquet(self.files(f"{HISTORY}-*.parquet"), glob=False)
            history = (rows.filter(_is_near(rows, month)) if month else rows).collect()
        except (pl.exceptions.PolarsError, ValueError):
            raise UnusableError(
                "bad_file", f"{self.path} has no history, or a damaged one"
            ) from None
        if history.is_empty():
            raise UnusableError("no_value", f"no stay began in {month}")
        return history

    def shadows(self) -> list[str]:
        return sorted({path.name.removeprefix(SHADOW) for path in self.files(f"{SHADOW}*")})


def _is_near(rows: pl.LazyFrame, month: str) -> pl.Expr:
    start = datetime.strptime(month, "%Y-%m").replace(tzinfo=UTC)
    near = pl.col("time").is_between(start - timedelta(days=1), start + timedelta(days=32))
    merges = rows.filter(action="merge").select("encounter_id", "other_id").collect()
    stay_id = pl.col("encounter_id").replace(survivors(merges.rows()))
    wanted = rows.filter(near).select(stay_id.unique()).collect(engine="streaming")
    return stay_id.is_in(wanted.to_series().implode())
