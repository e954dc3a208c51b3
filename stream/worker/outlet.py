"""What a worker publishes, and what has been published before. A shadow's outlet is shut."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import structlog

from alerts.record import Alert, decode_alert
from chart.clock import DAY_MS, now_ms, to_ms
from stream.runtime.erasures import Erasures
from stream.runtime.kafka import Publisher
from stream.runtime.message import Message
from stream.runtime.reader import read_to_end
from stream.runtime.settings import Settings

log = structlog.get_logger(__name__)


class Outlet:
    def __init__(self, settings: Settings, erasures: Erasures) -> None:
        self._settings, self._erasures = settings, erasures
        self._publisher = None if settings.shadow else Publisher(settings)

    async def connect(self) -> None:
        if self._publisher:
            await self._publisher.connect()

    async def publish(self, messages: Sequence[Message]) -> None:
        if self._publisher:
            await self._publisher.publish(messages)

    async def close(self) -> None:
        if self._publisher:
            await self._publisher.close()

    async def published_alerts(self) -> dict[str, list[Alert]]:
        """What has gone out, so that an episode which Redis has lost is not raised again."""
        if not self._publisher:
            return {}
        alerts: defaultdict[str, dict[int, Alert]] = defaultdict(dict)
        since_ms = now_ms() - max(self._settings.idle_days, self._settings.marker_days) * DAY_MS
        async for record in read_to_end(self._settings, "alerts", int(since_ms)):
            if record.timestamp < since_ms:  # Redis would have let it expire too
                continue
            try:
                alert = decode_alert(record.value or b"")
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                log.warning("foreign_message_on_alerts_topic", offset=record.offset)
                continue
            decided_ms = to_ms(alert.emitted_at) if alert.emitted_at else record.timestamp
            if not self._erasures.covers(alert.encounter_id, alert.patient_id, decided_ms):
                alerts[alert.encounter_id][alert.sequence] = alert
        return {each: [found[n] for n in sorted(found)] for each, found in alerts.items()}
