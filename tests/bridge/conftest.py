import signal

import pytest

from scripts.servers import Redis
from tests.bridge.services import Receiver
from tests.support.cluster import Cluster


@pytest.fixture
def receivers():
    """Makes stand-in receivers, and closes them afterwards."""
    made = []
    yield lambda tls=None: made.append(Receiver(tls)) or made[-1]
    for receiver in made:
        receiver.close()


@pytest.fixture
def hook(receivers):
    return receivers()


@pytest.fixture
def fragile(server_addresses, tmp_path):
    """A cluster, and its own Redis, which a test may stop or empty."""
    redis = Redis(tmp_path / "redis")
    redis.start()
    with Cluster(server_addresses[0], redis.url, tmp_path) as cluster:
        yield cluster, redis
    redis.stop(signal.SIGKILL)
