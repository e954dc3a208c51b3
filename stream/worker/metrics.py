"""The worker's Prometheus metrics. No label holds anything that a message supplied."""

from collections import Counter as Tally
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import get_args

from aiokafka import ConsumerRecord
from prometheus_client import Counter, Gauge, Histogram

from alerts.record import HoldReason, Source
from chart.clock import now_ms
from chart.events import ANY_VARIABLE, CareSetting, Measurements
from chart.variables import VARIABLES
from model.folder import Model
from stream.engine.engine import BatchResult
from stream.runtime.health import Health
from stream.runtime.reader import sent_ms
from stream.runtime.settings import FEEDS, Settings
from stream.worker.cache import EncounterCache
from stream.worker.decoder import Decoded

_DRIFT_SAMPLE = 4  # events of each batch: all of them, at a hospital's usual rates
_OVERDUE_MS = 2000  # the loop reports every second
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 15, 60, 300)


class Metrics:
    def __init__(self, settings: Settings, model: Model, policy_name: str, health: Health) -> None:
        registry, prefix = health.registry, settings.metric_prefix

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(prefix + name, text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(prefix + name, text, labels, registry=registry)

        self.conflicts = counter("write_conflicts", "Batches redone as another worker wrote first")
        self.engine_errors = counter("engine_errors", "Exceptions while scoring")
        self.gaps = counter("kafka_gaps", "Partitions that no longer held a needed offset")
        self._records = counter("records", "Messages read and stored", "topic")
        self._rejections = counter("rejections", "Messages or observations set aside", "reason")
        self._alerts = counter("alerts", "Alerts decided", "kind", "source")
        self._held = counter("held_pages", "Pages that the policy held back", "reason")
        self._drift = counter(
            "drift_samples",
            "Sampled readings and risks: under, within or over training's middle 80%",
            "setting",
            "variable",
            "band",
        )
        self._lag = gauge("lag_records", "Records in this worker's partitions not yet scored")
        gauge("behind_seconds", "How long the oldest of them has waited").set_function(self._behind)
        self._reported_ms = self._as_of_ms = now_ms()
        self._in_hand_ms: int | None = None
        self.redis_memory = gauge("redis_memory_ratio", "Redis's memory in use, over its limit")
        self._loads = counter("history_loads", "Histories read from Redis into the cache")
        self._loads_counted = 0
        self._partitions = gauge("partitions", "Partitions that this worker reads")
        self._cached = gauge("cached_encounters", "Encounters in memory")
        self._cached_bytes = gauge("cached_bytes", "Their estimated size")
        self._latency = Histogram(
            f"{prefix}latency_seconds",
            "From sending to storing, for the oldest record of each batch",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        gauge("model_info", "The model in use", "model").labels(model.name).set(1)
        gauge("policy_info", "The site's policy in use", "policy").labels(policy_name).set(1)
        gauge("ready", "1 while scoring").set_function(lambda: health.ready)

        feeds = [settings.topic(name) for name in FEEDS]
        self._last_sent_ms = dict.fromkeys(feeds, 0)
        started_ms = now_ms()
        silence = gauge("feed_silence_seconds", "Since a topic's newest record, or start", "topic")
        for topic in feeds:
            self._records.labels(topic)
            silence.labels(topic).set_function(
                lambda topic=topic: (now_ms() - (self._last_sent_ms[topic] or started_ms)) / 1000  # type: ignore[misc]
            )
        # A series that first appears at 1 shows no increase.
        self._rejections.labels("engine_error")
        for labels in product(("raised", "escalated", "cleared"), get_args(Source)):
            self._alerts.labels(*labels)
        for reason in get_args(HoldReason):
            self._held.labels(reason)
        self._deciles = {
            setting: {**part.network.features.deciles, "risk": part.risk_deciles}
            for setting, part in model.settings.items()
        }

    def note_batch(
        self, records: Sequence[ConsumerRecord], decoded: Decoded, result: BatchResult
    ) -> None:
        topics = [record.topic for record in reversed(records)]
        for topic, count in Tally(topics).items():
            self._records.labels(topic).inc(count)
            newest_ms = min(now_ms(), sent_ms(records[-1 - topics.index(topic)]))
            self._last_sent_ms[topic] = max(self._last_sent_ms.get(topic, 0), newest_ms)
        self._latency.observe(max(0, now_ms() - sent_ms(records[0])) / 1000)
        for reason, count in decoded.reasons.items():
            self._rejections.labels(reason).inc(count)
        for alert in result.alerts:
            if alert.held is None:
                self._alerts.labels(alert.kind, alert.source).inc()
            elif alert.kind != "cleared":
                self._held.labels(alert.held).inc()
        stride = len(result.steps) // _DRIFT_SAMPLE + 1
        for step, risk in zip(result.steps[::stride], result.risks[::stride], strict=True):
            event, setting = step.event, step.situation.rules.setting
            if isinstance(event, Measurements) and risk is not None:
                self._sample(setting, "risk", risk)
                for variable, value in zip(event.variables, event.values, strict=True):
                    if value == value and variable != ANY_VARIABLE:  # else it is a retraction
                        self._sample(setting, VARIABLES[variable].name, value)

    def note_state(
        self, lag: int, as_of_ms: Mapping[str, int], partitions: int, cache: EncounterCache
    ) -> None:
        self._lag.set(lag)
        self._reported_ms = now_ms()
        self._as_of_ms = min(as_of_ms.values(), default=self._reported_ms)
        self._loads.inc(cache.loads - self._loads_counted)
        self._loads_counted = cache.loads
        self._partitions.set(partitions)
        self._cached.set(len(cache))
        self._cached_bytes.set(cache.size_bytes)

    @contextmanager
    def scoring(self, records: Sequence[ConsumerRecord]) -> Iterator[None]:
        self._in_hand_ms = sent_ms(records[0])
        try:
            yield
        finally:
            self._in_hand_ms = None

    def _behind(self) -> float:
        """Worked out when it is asked for, so that it goes on rising while the loop is stalled."""
        now = now_ms()
        until_ms = now if now - self._reported_ms > _OVERDUE_MS else self._reported_ms
        return max(until_ms - self._as_of_ms, now - (self._in_hand_ms or now)) / 1000

    def _sample(self, setting: CareSetting, name: str, value: float) -> None:
        if deciles := self._deciles[setting].get(name):
            band = "under" if value < deciles[0] else "over" if value > deciles[-1] else "within"
            self._drift.labels(setting, name, band).inc()
