"""python -m benchmarks.scorer: events a second by batch size, for each network.

It runs on the CPU and on a GPU if there is one, and needs only torch, numpy and safetensors.
"""

import random
import time
from dataclasses import replace

import torch

from chart.clock import HOUR_MS
from chart.events import CareSetting
from chart.timeline import Timeline
from model.folder import load_model
from model.interface import Scorer
from model.paper.network import PaperNetwork, PaperSpec
from model.scorer import StreamingScorer

HISTORY_HOURS = 24
_VITALS = (85, 97, 37, 120, 82, 63, 18)
_SECONDS = 1


def streaming_scorer(device: str) -> Scorer:
    return StreamingScorer(load_model(), torch.device(device))


def paper_scorer(device: str) -> Scorer:
    """At the paper's width. Untrained weights cost the same as trained ones."""
    model = load_model()
    part = model.settings["icu"]
    part = replace(part, network=PaperNetwork(part.network.features, PaperSpec()))
    return StreamingScorer(model.with_settings({"icu": part}), torch.device(device))


def events_per_second(scorer: Scorer, setting: CareSetting, batch: int) -> float:
    noise, timelines = random.Random(0), [Timeline() for _ in range(batch)]
    for timeline in timelines:
        for hour in range(HISTORY_HOURS):
            values = [level * noise.uniform(0.97, 1.03) for level in _VITALS]
            timeline.add(hour * HOUR_MS, bytes(range(len(values))), values)

    def score() -> None:
        for timeline in timelines:
            scorer.queue(timeline, timeline.newest_ms, setting, 70)
        scorer.run()

    score()
    started, events = time.perf_counter(), 0
    while time.perf_counter() - started < _SECONDS:
        score()
        events += batch
    return events / (time.perf_counter() - started)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        for batch in (1, 8, 64, 512, 4096):
            if batch > 512 and device == "cpu":
                paper = None  # minutes, for no more than at 512
            else:
                paper = round(events_per_second(paper_scorer(device), "icu", batch))
            ward, icu = (
                round(events_per_second(streaming_scorer(device), setting, batch))
                for setting in ("ward", "icu")
            )
            print(f"scorer, events a second: {device=} {batch=} {ward=} {icu=} {paper=}")
