"""What the worker is compared with: a Faust agent that does nothing, and the plain build."""

import json
import os
import time

import faust

NAMESPACE = os.environ["SEPSIS_NAMESPACE"]
SKIPPED, TIMED = int(os.environ["PEER_SKIPS"]), int(os.environ["PEER_TIMES"])

app = faust.App(
    f"{NAMESPACE}-{os.environ['PEER']}",
    broker=f"kafka://{os.environ['SEPSIS_KAFKA']}",
    datadir=os.environ["PEER_FOLDER"],
    topic_disable_leader=True,
    topic_allow_declare=False,
)
vitals = app.topic(f"{NAMESPACE}.vitals")


def report(started: tuple[float, float]) -> None:
    seconds, cpu_seconds = time.perf_counter() - started[0], time.process_time() - started[1]
    figures = {"events_per_s": TIMED / seconds, "cpu_us": cpu_seconds / TIMED * 1e6}
    os.write(1, f"FIGURES {json.dumps(figures)}\n".encode())
    os._exit(0)


async def empty(stream):
    seen = 0
    async for _ in stream:
        seen += 1
        if seen == SKIPPED:
            started = time.perf_counter(), time.process_time()
        elif seen == SKIPPED + TIMED:
            report(started)


async def plain(stream):
    """For each event: store it, read the whole history back, and score it as the paper would."""
    import redis

    from benchmarks.scorer import paper_scorer
    from chart.chart import Chart
    from chart.messages import decode_measurements

    store, scorer, seen = redis.Redis.from_url(os.environ["SEPSIS_REDIS"]), paper_scorer("cpu"), 0
    async for event in stream.events():
        key = f"{NAMESPACE}:plain:{event.message.key.decode()}"
        store.rpush(key, event.message.value)
        seen += 1
        if seen == SKIPPED:  # until here, histories only fill
            started = time.perf_counter(), time.process_time()
        elif seen > SKIPPED:
            chart = Chart()
            for payload in store.lrange(key, 0, -1):
                chart.apply(decode_measurements(payload)[0])
            scorer.queue(chart.timeline, 0)
            scorer.run()
            scorer.forget(chart.timeline)
        if seen == SKIPPED + TIMED:
            report(started)


app.agent(vitals)({"empty": empty, "plain": plain}[os.environ["PEER"]])
