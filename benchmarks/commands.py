"""python -m benchmarks.commands: how long each command takes to answer `--help`, and the demo."""

import subprocess
import sys
import time

COMMANDS = [
    *("replay.run", "replay.feed", "replay.tune", "replay.study", "replay.download"),
    *("model.train", "bridge", "stream.audit", "stream.board", "faust -A stream.app worker"),
]


def best_seconds(*arguments: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    return min(once() for _ in range(3))


if __name__ == "__main__":
    for command in COMMANDS:
        print(f"help: {command!r} seconds={best_seconds(*command.split(), '--help'):.2f}")
    print(f"demo: seconds={best_seconds('stream.demo'):.2f}")
