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


app.agent(vitals)(empty)
