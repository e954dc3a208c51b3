"""The folder that `stream.export` writes: a subfolder for each time that it ran."""

import json
from dataclasses import dataclass
from pathlib import Path

from chart.errors import UnusableError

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

    def shadows(self) -> list[str]:
        return sorted({path.name.removeprefix(SHADOW) for path in self.files(f"{SHADOW}*")})
