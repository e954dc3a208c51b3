import asyncio

import pytest

from stream.runtime.reader import Reader
from stream.worker.batches import Batches
from stream.worker.bookmarks import Bookmarks
from stream.worker.decoder import Decoder
from stream.worker.turns import Turns
from tests.support.patients import ward_messages


@pytest.mark.parametrize("last_was_stored", [True, False])
def test_a_batch_read_ahead_is_used_only_after_a_stored_one(cluster, monkeypatch, last_was_stored):
    monkeypatch.setattr("stream.runtime.reader.BATCH_RECORDS", 50)
    cluster.send("vitals", ward_messages())

    async def second_batch():
        reader = Reader(cluster.settings, ["vitals"])
        batches = Batches(reader, Decoder(cluster.settings), Turns(Bookmarks({}), (), ""))
        await reader.start()
        await reader.seek(dict.fromkeys(reader.partitions))
        while not (await batches.next()).records:
            pass
        batches.read_ahead()
        await asyncio.sleep(0.5)
        reader.needs_seek = not last_was_stored
        second = await batches.next()
        await reader.stop()
        return second.records

    assert bool(asyncio.run(second_batch())) == last_was_stored
