"""How large a study is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    width: int = 32  # of the embeddings and recurrent layers of the paper's networks
    epochs: int = 24
    trees: int = 500
    splits: int = 5
    controls_each: int = 10
    onset_by_hours: float = 48
    most_septic_stays: int | None = None
    seed: int = 0
    device: str = "cpu"


QUICK = Settings(width=16, epochs=8, trees=60, controls_each=4, most_septic_stays=300)
