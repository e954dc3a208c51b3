import asyncio
import gc

from stream.runtime.startup import run_with_chores


def test_stopping_a_service_whose_work_is_a_gather_logs_no_error(caplog):
    async def start_and_stop():
        parts = [asyncio.create_task(asyncio.Event().wait()) for _ in range(2)]
        service = asyncio.create_task(run_with_chores(asyncio.gather(*parts)))
        await asyncio.sleep(0)
        service.cancel()
        await asyncio.wait([service, *parts])
        return [part.cancelled() for part in parts]

    gc.collect()
    caplog.clear()
    assert asyncio.run(start_and_stop()) == [True, True]
    gc.collect()
    assert not caplog.records
