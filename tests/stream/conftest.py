import signal

import pytest

from scripts.servers import Kafka, Redis
from tests.support.cluster import Cluster


@pytest.fixture
def own_redis(tmp_path):
    """A Redis that a test may stop, fill or empty."""
    redis = Redis(tmp_path / "redis")
    redis.start()
    yield redis
    redis.stop(signal.SIGKILL)


@pytest.fixture
def on_own_redis(server_addresses, own_redis, tmp_path):
    with Cluster(server_addresses[0], own_redis.url, tmp_path) as cluster:
        yield cluster


@pytest.fixture
def own_kafka(tmp_path):
    """A broker, not yet started, that a test may set up and stop."""
    kafka = Kafka(tmp_path / "kafka")
    yield kafka
    kafka.stop(signal.SIGKILL)
