"""A worker notes in Redis what it decides by, and notices others that decide differently."""

import asyncio
import contextlib
import json
import time
from zlib import crc32

import structlog
from prometheus_client import Gauge

from model.folder import Model
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.health import Health
from stream.runtime.redis import reaching_redis, redis_client
from stream.runtime.settings import Settings
from stream.runtime.small_writes import OUTLIVE_FULL_REDIS

log = structlog.get_logger(__name__)

_BEAT_SECONDS = 1
_SILENT_SECONDS = 10  # after which nobody is taken to be running a model and policy
_WARNING = "workers_disagree"
# Each way of deciding has a key that lives while some worker renews it, so no clocks are compared.
_BEAT = f"""{OUTLIVE_FULL_REDIS}
local all, own, seconds = KEYS[1], ARGV[1], ARGV[2]
redis.call('SET', all .. ':' .. own, '', 'EX', seconds)
redis.call('SADD', all, own)
redis.call('EXPIRE', all, seconds)
for _, each in ipairs(redis.call('SMEMBERS', all)) do
  if redis.call('EXISTS', all .. ':' .. each) == 0 then redis.call('SREM', all, each) end
end
redis.call('SET', KEYS[2], ARGV[3], 'EX', seconds)
return redis.call('SMEMBERS', all)
"""


async def watch_agreement(settings: Settings, model: Model, policy: str, health: Health) -> None:
    """Run for ever. It only warns: to stop a worker could leave patients with no scoring at all."""
    client = redis_client(settings)
    keys = f"{settings.key_prefix}workers", f"{settings.key_prefix}outcomes"
    outcomes = json.dumps({setting: part.outcome for setting, part in model.settings.items()})
    text = "1 once workers have differed in model or policy for longer than a rollout"
    gauge = Gauge(f"{settings.metric_prefix}{_WARNING}", text, registry=health.registry)
    gauge.set_function(lambda: _WARNING in health.warnings)
    # A model's name leaves its thresholds out.
    thresholds = json.dumps({s: part.policy for s, part in model.settings.items()}, sort_keys=True)
    own = f"model {model.name}, thresholds {crc32(thresholds.encode()):08x}, policy {policy}"

    @reaching_redis()
    def beat() -> list[str]:
        running = client.eval(_BEAT, 2, *keys, own, _SILENT_SECONDS, outcomes)
        return sorted(each.decode() for each in running)

    agreed_at = time.monotonic()
    while True:
        with contextlib.suppress(StoreUnavailableError):  # the work loop reports an outage
            if len(running := await asyncio.to_thread(beat)) == 1:
                agreed_at = time.monotonic()
                health.warnings.discard(_WARNING)
            elif time.monotonic() - agreed_at > 60 * settings.rollout_minutes:
                health.warnings.add(_WARNING)
                remedy = "give all the same, or start the one on trial with SEPSIS_SHADOW"
                log.error(_WARNING, running=running, remedy=remedy)
        await asyncio.sleep(_BEAT_SECONDS)
