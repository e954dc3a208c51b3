from types import SimpleNamespace

import pytest

from chart.clock import MINUTE_MS, now_ms
from stream.board.queries import board
from tests.board.harness import Served


@pytest.fixture
def serve(cluster, monkeypatch):
    """Starts boards that share no census between requests, so a test sees its writes at once."""
    monkeypatch.setattr(board, "_CENSUS_SECONDS", 0)
    monkeypatch.setattr(board, "_CENSUS_SHARE", float("inf"))
    started = []

    def start(policy=None, **settings):
        started.append(Served(cluster, policy, **settings))
        return started[-1]

    yield start
    for served in started:
        served.stop()


@pytest.fixture
def clock(monkeypatch):
    """Sets how far ahead of the wall clock the boards are. Ask for it before a board."""
    clock = SimpleNamespace(minutes=0)
    monkeypatch.setattr(board, "now_ms", lambda: now_ms() + clock.minutes * MINUTE_MS)
    return clock


@pytest.fixture
def ward(serve):
    return serve()
