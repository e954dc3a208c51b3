"""Kafka plumbing that every command shares: topics, consumers and acknowledged publishing."""

import asyncio
import contextlib
from collections.abc import Awaitable, Sequence
from typing import Any

import structlog
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from chart.clock import expiry_seconds
from stream.runtime.errors import CannotRunError
from stream.runtime.message import Message
from stream.runtime.settings import FEEDS, Settings, Topic

log = structlog.get_logger(__name__)

KAFKA_ERRORS = (KafkaError, OSError)  # OSError includes TimeoutError
REQUEST_SECONDS = 15
_STOP_SECONDS = 1
_SHADOW_TOPICS: tuple[Topic, ...] = (*FEEDS, "actions", "erasures")
_WORKER_TOPICS: tuple[Topic, ...] = (*_SHADOW_TOPICS, "alerts", "rejected")

_closing: set[asyncio.Task[None]] = set()


async def close_quickly(closing: Awaitable[Any]) -> None:
    """Close an aiokafka client, leaving it to finish by itself if it takes long.

    With its broker down, `stop` can wait for ever, or raise a cancellation that is not ours.
    """

    async def close() -> None:
        with contextlib.suppress(Exception):
            await asyncio.wait_for(closing, 4 * REQUEST_SECONDS)

    task = asyncio.create_task(close())
    _closing.add(task)
    task.add_done_callback(_closing.discard)
    await asyncio.wait([task], timeout=_STOP_SECONDS)


async def ensure_topics(settings: Settings, topics: Sequence[Topic] = ()) -> None:
    """Create those that are missing. A service names its own: it may not see any others.

    By default they are a worker's.
    """
    topics = topics or (_SHADOW_TOPICS if settings.shadow else _WORKER_TOPICS)
    admin = AIOKafkaAdminClient(**settings.kafka_options())
    try:
        async with asyncio.timeout(REQUEST_SECONDS):
            await admin.start()
            found = await admin.list_topics()
            if new := [_new_topic(t, settings) for t in topics if settings.topic(t) not in found]:
                for name, code, *_ in (await admin.create_topics(new)).topic_errors:
                    if code not in (0, TopicAlreadyExistsError.errno):
                        log.error("cannot_create_topic", topic=name, error=for_code(code).__name__)
                        raise for_code(code)
    finally:
        await close_quickly(admin.close())


def _new_topic(name: Topic, settings: Settings) -> NewTopic:
    # Kafka is the backup for Redis, so it keeps a record as long as Redis keeps an open stay.
    days = settings.access_log_days if name == "access" else settings.idle_days
    partitions, retention_ms = settings.partitions, 1000 * expiry_seconds(days)
    if name == "erasures":  # these must outlive every record and every backup
        partitions, retention_ms = 1, -1
    configs = {"retention.ms": str(retention_ms)}
    topic = NewTopic(settings.topic(name), partitions, replication_factor=1, topic_configs=configs)
    topic.replication_factor = -1  # the brokers' default, which the constructor refuses
    return topic


def new_consumer(settings: Settings, **options: Any) -> AIOKafkaConsumer:
    """A consumer that skips nothing, reads no aborted transaction and notices new partitions."""
    defaults = {
        "auto_offset_reset": "earliest",
        "enable_auto_commit": False,
        "isolation_level": "read_committed",
        "metadata_max_age_ms": 5000,
        "request_timeout_ms": REQUEST_SECONDS * 1000,
        "session_timeout_ms": 8000,
        "heartbeat_interval_ms": 1000,
        "retry_backoff_ms": 250,
    }
    return AIOKafkaConsumer(**settings.kafka_options(), **(defaults | options))


class Publisher:
    """Sends messages in order. It connects on first use, and again after any failure."""

    def __init__(self, settings: Settings, linger_ms: int = 0) -> None:
        if settings.shadow:
            raise CannotRunError("SEPSIS_SHADOW is only for a worker: a shadow publishes nothing")
        self._settings = settings
        self._linger_ms = linger_ms
        self._producer: AIOKafkaProducer | None = None
        self._connecting = asyncio.Lock()

    async def publish(self, messages: Sequence[Message]) -> None:
        """Return once Kafka has acknowledged them all.

        Raises one of KAFKA_ERRORS otherwise, within a bounded time. Some may have been written.
        """
        producer = None
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                producer = await self.connect()
                sent = [await producer.send(topic, value, key) for topic, key, value in messages]
                for answer in await asyncio.gather(*sent, return_exceptions=True):
                    if isinstance(answer, BaseException):  # cancelled, if the producer was closed
                        raise answer if isinstance(answer, KAFKA_ERRORS) else KafkaError()
        except KAFKA_ERRORS:
            if producer is self._producer:
                await self.close()
            raise

    async def connect(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                producer = AIOKafkaProducer(
                    **self._settings.kafka_options(),
                    enable_idempotence=True,
                    linger_ms=self._linger_ms,
                    max_batch_size=256 * 1024,
                    metadata_max_age_ms=30_000,
                    request_timeout_ms=REQUEST_SECONDS * 1000,
                )
                try:
                    await producer.start()
                except BaseException:
                    await close_quickly(producer.stop())
                    raise
                self._producer = producer
            return self._producer

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await close_quickly(producer.stop())
