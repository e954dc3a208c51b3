import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from scripts.servers import Kafka, Redis
from tests.support.cluster import Cluster

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    slow_fixtures = {"server_addresses", "own_kafka", "own_redis", "secured", "test_data"}
    for item in items:
        if slow_fixtures.intersection(item.fixturenames):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where the data sets are given, a missing GPU is the only excuse for not running."""
    report = yield
    if report.skipped and os.environ.get("SEPSIS_TEST_DATA") and "CUDA" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"it must not skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("SEPSIS_TEST_DATA")
    if not folder:
        pytest.skip("needs the public data sets: set SEPSIS_TEST_DATA (see docs/development.md)")
    return Path(folder)


@pytest.fixture(scope="session")
def server_addresses(tmp_path_factory):
    """Servers that tests share: those that the environment names, or else a pair of their own."""
    if "SEPSIS_TEST_KAFKA" in os.environ:
        yield os.environ["SEPSIS_TEST_KAFKA"], os.environ["SEPSIS_TEST_REDIS"]
        return
    folder = tmp_path_factory.mktemp("servers")
    kafka, redis = Kafka(folder / "kafka"), Redis(folder / "redis")
    try:
        redis.start()
        kafka.start()
        yield kafka.address, redis.url
    finally:
        kafka.stop(signal.SIGKILL)
        redis.stop(signal.SIGKILL)


@pytest.fixture
def cluster(server_addresses, tmp_path):
    with Cluster(*server_addresses, tmp_path) as cluster:
        yield cluster
