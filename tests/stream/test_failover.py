"""The worker, the bridge and the pager while Redis fails over to its replica."""

import contextlib
import signal
from datetime import UTC, datetime

import pytest
import redis

from scripts.servers import Redis, Server
from tests.bridge.feeds import oru
from tests.bridge.services import Receiver, send_hl7, start_bridge, start_pager
from tests.support.cluster import Cluster
from tests.support.hl7 import SEPTIC
from tests.support.proxy import moving_address
from tests.support.waiting import wait_for

PASSWORD = "hunter2-secret"


class Sentinel(Server):
    def watch(self, primary):
        self._primary = primary
        self.start()

    def _prepare(self):
        config = self.folder / "sentinel.conf"
        config.write_text(
            f"bind 127.0.0.1\nport {self.port}\ndir {self.folder}\nrequirepass {PASSWORD}\n"
            f"sentinel monitor Sepsis 127.0.0.1 {self._primary.port} 1\n"
            "sentinel down-after-milliseconds Sepsis 1000\nsentinel failover-timeout Sepsis 3000\n"
        )
        return ["redis-server", str(config), "--sentinel"]


@pytest.fixture
def replica(own_redis, tmp_path):
    redis.from_url(own_redis.url).config_set("repl-diskless-sync-delay", 0)
    replica = Redis(tmp_path / "replica", ["--replicaof", "127.0.0.1", str(own_redis.port)])
    replica.start()
    wait_for(lambda: redis.from_url(replica.url).info()["master_link_status"] == "up")
    yield replica
    replica.stop(signal.SIGKILL)


def pages_before_and_after(cluster, fail_over):
    def page(visit):
        time = f"{datetime.now(UTC):%Y%m%d%H%M%S%z}"
        message = oru(*SEPTIC, patient=f"P{visit}^^^HOSP^MR", visit=f"{visit}^^^HOSP", time=time)

        def is_taken():
            with contextlib.suppress(OSError, AssertionError):  # it may hang up in an outage
                return send_hl7(bridge, message) == ["AA"]

        wait_for(is_taken)
        wait_for(lambda: any(visit in each["encounter_id"] for each in hook.taken))

    with contextlib.closing(Receiver()) as hook:
        worker, bridge = cluster.start_worker(wait=False), start_bridge(cluster)
        pager = start_pager(cluster, f'fallback = "all"{hook.table("all")}')
        page("V1")
        fail_over()
        page("V2")
        for service in (worker, bridge, pager):
            service.wait_until_ready()
            assert PASSWORD not in service.log
        assert "HOSP|V1" in worker.get("/api/patients")[1]
        return sorted({each["id"]: each["encounter_id"] for each in hook.taken}.values())


def test_all_services_leave_an_old_primary_that_answers_readonly(
    server_addresses, own_redis, replica, tmp_path
):
    def fail_over():
        redis.from_url(replica.url).replicaof("NO", "ONE")
        ports.append(replica.port)
        redis.from_url(own_redis.url).replicaof("127.0.0.1", replica.port)

    ports = [own_redis.port]
    with moving_address(ports) as url, Cluster(server_addresses[0], url, tmp_path) as cluster:
        assert pages_before_and_after(cluster, fail_over) == ["HOSP|V1", "HOSP|V2"]


def test_all_services_follow_sentinel_when_the_primary_dies(
    server_addresses, own_redis, replica, tmp_path
):
    sentinel = Sentinel(tmp_path / "sentinel")
    sentinel.watch(own_redis)
    try:
        with Cluster(server_addresses[0], own_redis.url, tmp_path) as cluster:
            cluster.env |= {
                "SEPSIS_REDIS_SENTINELS": f"127.0.0.1:{sentinel.port}",
                "SEPSIS_REDIS_PRIMARY": "Sepsis",
                "SEPSIS_REDIS_SENTINEL_PASSWORD": PASSWORD,
            }
            paged = pages_before_and_after(cluster, lambda: own_redis.stop(signal.SIGKILL))
        assert paged == ["HOSP|V1", "HOSP|V2"]
    finally:
        sentinel.stop(signal.SIGKILL)
