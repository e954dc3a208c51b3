"""`python -m bridge erase`: find a patient, publish their erasure, and wait until it is done."""

import asyncio
import time
from collections.abc import Callable, Collection

import msgspec

from bridge.erasure.finding import Name, Names
from bridge.erasure.identities import Identities
from bridge.identity.records import Patient, Visit
from chart.clock import now_ms
from stream.runtime.erasures import Erasure, Erasures, Ledger, fingerprint, read_erasures
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.kafka import KAFKA_ERRORS, Publisher, ensure_topics
from stream.runtime.message import Message
from stream.runtime.redis import reaching_redis
from stream.runtime.settings import Settings
from stream.runtime.worker_view import StoredStay, WorkerView

# An erasure reaches a little ahead, to cover what is decided until every service has heard of it.
_AHEAD_MS = 5000
_POLL_SECONDS = 0.25


def erase_patient(
    settings: Settings,
    patient_ids: Collection[str],
    encounter_ids: Collection[str],
    even_if_unknown: bool,
    confirm: Callable[[], None],
    wait_seconds: float,
) -> None:
    """Exits with the cause unless every service that has keys in Redis has done its part."""
    settings = settings.model_copy(update={"shadow": None})
    given = [Name("patient", each) for each in patient_ids]
    given += [Name("encounter", each) for each in encounter_ids]
    worker, identities = WorkerView(settings), Identities(settings)
    try:
        stays = {stay.encounter_id: stay for stay in worker.every_stay()}
        names = Names([*stays.values()], identities.every(Patient), identities.every(Visit))
        if not even_if_unknown:
            _check_known(given, names)
        found = names.of_the_same_patient(given)
        for name in sorted(found, key=lambda each: (each.kind != "patient", each.id)):
            stay = stays.get(name.id) if name.kind == "encounter" else None
            print(f"{name.kind} {name.id!r}{_remarks(stay, found) if stay else ''}")
        confirm()
        waiting = _wait(worker, asyncio.run(_publish(settings, found)), wait_seconds)
    except StoreUnavailableError as error:
        raise SystemExit(f"Cannot read Redis at SEPSIS_REDIS: {error}") from None
    except KAFKA_ERRORS as error:
        cause = type(error).__name__
        raise SystemExit(f"Kafka has not taken the erasure ({cause}). Ask again.") from None
    if waiting:
        raise SystemExit(
            f"The erasure is recorded, but these have yet to do it: {', '.join(waiting)}."
            " Each will as soon as it runs."
        )
    print("Erased. The records in Kafka are skipped from now on, and leave as they expire.")


def _check_known(given: list[Name], names: Names) -> None:
    for name in given:
        if not names.is_known(name):
            near = ", ".join(f"{each.kind} {each.id!r}" for each in names.resembling(name)[:10])
            remedy = f"It has {near}." if near else "If Kafka still does, add --even-if-unknown."
            raise SystemExit(f"Nothing is erased: Redis has no {name.kind} {name.id!r}. {remedy}")


def _remarks(stay: StoredStay, found: set[Name]) -> str:
    remarks = [stay.status]
    if stay.episode.open:
        remarks.append("WITH AN OPEN ALERT, of whose end no receiver will be told")
    if stay.patient_id and Name("patient", stay.patient_id) not in found:
        remarks.append(f"NOW UNDER ANOTHER PATIENT ID, {stay.patient_id!r}")
    return f": {'; '.join(remarks)}"


async def _publish(settings: Settings, found: set[Name]) -> Erasure:
    await ensure_topics(settings, ["erasures"])
    erasure = Erasure(
        until_ms=max(now_ms() + _AHEAD_MS, (await read_erasures(settings)).newest_ms + 1),
        encounters=sorted(fingerprint(name.id) for name in found if name.kind == "encounter"),
        patients=sorted(fingerprint(name.id) for name in found if name.kind == "patient"),
    )
    publisher, payload = Publisher(settings), msgspec.json.encode(erasure)
    try:
        await publisher.publish([Message(settings.topic("erasures"), b"erasure", payload)])
    finally:
        await publisher.close()
    return erasure


def _wait(worker: WorkerView, erasure: Erasure, seconds: float) -> list[str]:
    """The services that have not done it in time."""
    deadline, ledgers, asked = time.monotonic() + seconds, _ledgers(worker), Erasures([erasure])
    while True:
        waiting = [service for service, ledger in ledgers.items() if ledger.pending(asked)]
        if time.monotonic() > deadline or (not waiting and now_ms() > erasure.until_ms):
            return waiting
        time.sleep(_POLL_SECONDS)


@reaching_redis()
def _ledgers(worker: WorkerView) -> dict[str, Ledger]:
    """Of each service that has left its mark in Redis."""
    client, prefix = worker.client, worker.prefix
    marks = {"the workers": f"{prefix}layout"}
    marks |= {f"the {name}": f"{prefix}{name}:format" for name in ("bridge", "pager")}
    for key in client.scan_iter(f"{prefix}shadow:*:layout", count=1000):
        marks[f"the shadow {key.decode().split(':')[2]}"] = key.decode()
    return {
        service: Ledger(client, mark[: mark.rindex(":") + 1])
        for service, mark in marks.items()
        if client.exists(mark)
    }
