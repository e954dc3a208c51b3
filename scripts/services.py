"""`make services` and `make services-down`: Kafka and Redis, with their data in .services/."""

import sys
from pathlib import Path

from scripts.servers import Kafka, Redis

_FOLDER = Path(__file__).parent.parent / ".services"


def main(wanted: str) -> None:
    kafka, redis = Kafka(_FOLDER / "kafka"), Redis(_FOLDER / "redis")
    addresses = _FOLDER / "env"
    if wanted == "down":
        kafka.stop()
        redis.stop()
        addresses.unlink(missing_ok=True)
        return
    redis.start()
    kafka.start()
    addresses.write_text(f"SEPSIS_KAFKA={kafka.address}\nSEPSIS_REDIS={redis.url}\n")
    print(f"{addresses.read_text()}To use them in this shell: export $(cat .services/env)")


if __name__ == "__main__":
    main(sys.argv[1])
