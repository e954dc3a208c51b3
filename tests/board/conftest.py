from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from chart.clock import MINUTE_MS, now_ms
from stream.board import answering
from stream.board.queries import board
from tests.board.harness import CHROMIUM, Served


@pytest.fixture
def serve(cluster, monkeypatch):
    """Starts boards that share no census between requests, so a test sees its writes at once."""
    monkeypatch.setattr(board, "_CENSUS_SECONDS", 0)
    monkeypatch.setattr(board, "_CENSUS_SHARE", float("inf"))
    monkeypatch.setattr(answering, "_PUBLISH_SECONDS", 60)  # however slow this machine is
    started = []

    def start(engine=None, **settings):
        started.append(Served(cluster, engine, **settings))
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


@pytest.fixture
def open_page(cluster):
    """Opens pages that fail the test on a script error, or on a request to any other site."""
    cluster.create_topics()
    assert CHROMIUM["executable_path"], "these tests need chromium on the PATH"
    expect.set_options(timeout=60_000)
    problems, visited, allowed = [], set(), [1]

    def open_one(sites=1, **options):
        allowed.append(sites)
        page = browser.new_context(timezone_id="Asia/Tokyo", **options).new_page()
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("console", lambda m: "Security Policy" in m.text and problems.append(m.text))
        page.on("request", lambda request: visited.add(request.url.split("/")[2]))
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(**CHROMIUM)
        yield open_one
    assert problems == []
    assert len(visited) <= max(allowed)


@pytest.fixture
def page(open_page):
    return open_page()
