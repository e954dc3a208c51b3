"""Results that come again: corrected, moved to another patient, retracted or cancelled."""

from collections.abc import Iterable

from msgspec.structs import replace

from bridge.facts import Cancellation, Results, ResultVersion, Retraction
from bridge.identity.records import OrderRecord, RecordCache, ResultRecord, Visit
from bridge.identity.visits import Event, is_older
from chart.clock import to_datetime
from chart.messages import Observation, ObservationMessage
from chart.orders import OrderedCare

_MAX_ORDER_RESULTS = 200


class Versions:
    def __init__(self, records: RecordCache, events: list[Event]) -> None:
        self._records, self._events = records, events

    def follow(self, fact: Results, stay: Visit) -> list[Observation]:
        """The observations to send, so that each replaces its earlier versions."""
        owner = stay.patient or stay.encounter_id
        by_id: dict[str | None, list[Observation]] = {}
        for seen in fact.observations:
            by_id.setdefault(seen.id, []).append(seen)
        for name, version in {each.observation_id: each for each in fact.versions}.items():
            if not (own := by_id.get(name)):
                continue
            if version.order and (sent_as := self._add_to_order(version, owner, stay)) != name:
                own = [replace(seen, id=sent_as) for seen in own]
                version = version._replace(observation_id=sent_as)
            key = version.key or f"{owner}|{version.observation_id}"
            by_id[name] = self._replace_earlier(key, version, own, stay, fact.time_ms)
        return [seen for own in by_id.values() for seen in own]

    def _replace_earlier(
        self, key: str, version: ResultVersion, own: list[Observation], stay: Visit, time_ms: int
    ) -> list[Observation]:
        before = self._records.get(ResultRecord, key)
        corrected = any(seen.status == "corrected" for seen in own)
        if before and is_older(version.issued_ms, before.issued_ms) and version.key:
            return []  # it was overtaken by a newer version of the same resource
        if before and (version.replaces or before.preliminary):
            former = self._stay(before.encounter_id)
            if former and former is not stay:
                self.send_retraction(former, before.time_ms, [version.observation_id])
            elif version.preliminary and not before.preliminary:
                return own  # the worker knows whether this or the final one is the newer
            elif before.corrected or before.time_ms != time_ms:
                corrected = True
                own = [replace(s, status="corrected") if s.status == "final" else s for s in own]
        if version.key or version.preliminary or before:
            preliminary = version.preliminary and (before is None or before.preliminary)
            record = ResultRecord(
                stay.encounter_id, time_ms, preliminary, corrected, version.issued_ms
            )
            self._records.put(key, record)
        return own

    def _add_to_order(self, version: ResultVersion, owner: str, stay: Visit) -> str:
        """The id to send. A retraction holds for good, so a test that is run anew needs another."""
        key, name = f"{owner}|{version.order}", version.observation_id
        order = self._records.get(OrderRecord, key) or self._records.put(key, OrderRecord())
        order.encounter_id = stay.encounter_id
        sent_as, issued_ms, cancelled = order.results.get(name, (name, None, False))
        if is_older(version.issued_ms, issued_ms):
            return sent_as
        if cancelled and version.preliminary and not is_older(issued_ms, version.issued_ms):
            return sent_as
        sent_as = f"{sent_as}+" if cancelled else sent_as
        if name in order.results or len(order.results) < _MAX_ORDER_RESULTS:
            order.results[name] = sent_as, version.issued_ms, False
        return sent_as

    def cancel(self, fact: Cancellation, owner: str) -> None:
        """Retract what was sent of a cancelled test or order. Most had no result yet."""
        order = self._records.get(OrderRecord, f"{owner}|{fact.order}")
        if not (order and (stay := self._stay(order.encounter_id))):
            return
        struck, wanted = [], fact.observation_id
        if fact.moved and wanted not in order.results:
            live = {
                name.removesuffix("#end") for name, sent in order.results.items() if not sent[2]
            }
            wanted = None if len(live) == 1 else wanted
        for name, (sent_as, issued_ms, _) in order.results.items():
            if wanted not in (None, name) or is_older(fact.issued_ms, issued_ms):
                continue
            if not fact.only_preliminary or self._is_preliminary(f"{owner}|{sent_as}"):
                order.results[name] = sent_as, fact.issued_ms, True
                struck.append(sent_as)
        if struck:
            self.send_retraction(stay, fact.time_ms, struck)

    def _is_preliminary(self, key: str) -> bool:
        sent = self._records.get(ResultRecord, key)
        return sent is not None and sent.preliminary

    def remember(self, order: str, care: OrderedCare | None, stay: Visit) -> None:
        key = f"{stay.patient or stay.encounter_id}|{order}"
        record = self._records.get(OrderRecord, key) or self._records.put(key, OrderRecord())
        record.encounter_id, record.care = stay.encounter_id, care

    def recall(self, order: str, owner: str) -> OrderedCare | None:
        record = self._records.get(OrderRecord, f"{owner}|{order}")
        return record.care if record else None

    def retract_if_known(self, fact: Retraction) -> bool:
        before = self._records.get(ResultRecord, fact.version.key)
        if not (before and (stay := self._stay(before.encounter_id))):
            return False
        if not fact.preliminary_of:
            self.send_retraction(stay, before.time_ms, [fact.version.observation_id])
        elif before.preliminary:  # by time and not by id, so that it can still be given a value
            struck = [Observation(name, status="retracted") for name in fact.preliminary_of]
            self._send(stay, before.time_ms, struck)
        return True

    def send_retraction(self, stay: Visit, time_ms: int, ids: Iterable[str]) -> None:
        self._send(stay, time_ms, [Observation(id=each, status="retracted") for each in ids])

    def _send(self, stay: Visit, time_ms: int, struck: list[Observation]) -> None:
        time = to_datetime(time_ms)
        self._events.append(
            ObservationMessage(encounter_id=stay.encounter_id, time=time, observations=struck)
        )

    def _stay(self, encounter_id: str) -> Visit | None:
        visit = self._records.get(Visit, encounter_id)
        return visit and self._records.survivor(visit)
