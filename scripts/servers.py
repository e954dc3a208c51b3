"""Real Apache Kafka and Redis as local processes on loopback, without Docker."""

import hashlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from signal import Signals

_POM = Path(__file__).parent / "kafka" / "pom.xml"
_CLUSTER_ID = "c2Vwc2lzLWxvY2FsLWRldg"
_START_SECONDS = 180
_JAVA_OPTIONS = ("-Xmx768m", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")


def free_port() -> int:
    """A port below the range that the kernel hands to clients, so it stays free over a restart."""
    while True:
        port = 15_000 + int.from_bytes(os.urandom(2)) % 15_000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kafka_jars() -> Path:
    """The broker's jars, fetched by Maven once for each version of the POM."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bedside-sepsis"
    jars = cache / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        partial = jars.with_suffix(f".{os.getpid()}")
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", _POM, *goal], check=True)
        partial.rename(jars)
    return jars


class Server:
    """Its data, log, port and process id are all in its folder, so another process can stop it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = self.named_port("port")
        self._process: subprocess.Popen[bytes] | None = None

    def named_port(self, name: str) -> int:
        path = self.folder / name
        if not path.exists():
            path.write_text(str(free_port()))
        return int(path.read_text())

    @property
    def pid(self) -> int | None:
        """The process's id if it runs. A stale file may name some other process by now."""
        path = self.folder / "pid"
        pid = path.read_text() if path.exists() else None
        if pid is None:
            return None
        listing = ["ps", "-ww", "-o", "args=", "-p", pid]
        command = subprocess.run(listing, capture_output=True, text=True).stdout
        return int(pid) if str(self.folder) in command or f":{self.port}" in command else None

    def start(self) -> None:
        if self.pid is not None:
            return
        log = self.folder / "log"
        with log.open("ab") as output:
            self._process = process = subprocess.Popen(
                self._prepare(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        (self.folder / "pid").write_text(str(process.pid))
        deadline = time.monotonic() + _START_SECONDS
        while not is_listening(self.port):
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                raise RuntimeError(f"{type(self).__name__} did not start; see {log}")
            time.sleep(0.05)

    def signal(self, how: Signals) -> None:
        if (pid := self.pid) is not None:
            os.kill(pid, how)

    def stop(self, how: Signals = Signals.SIGTERM) -> None:
        self.signal(how)
        while self.pid is not None:
            time.sleep(0.05)
        if self._process is not None:
            self._process.wait()

    def _prepare(self) -> list[str]:
        """Make the server's files ready, and give the command that runs it."""
        raise NotImplementedError


class Redis(Server):
    def __init__(self, folder: Path, options: Sequence[str] = ()) -> None:
        super().__init__(folder)
        self._options = options
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def _prepare(self) -> list[str]:
        return [
            *("redis-server", "--bind", "127.0.0.1", "--port", str(self.port)),
            *("--dir", str(self.folder), "--appendonly", "yes", "--save", ""),
            *("--maxmemory-policy", "noeviction", *self._options),
        ]


class Kafka(Server):
    """One node in KRaft mode, as both broker and controller."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.address = f"127.0.0.1:{self.port}"
        controller = f"127.0.0.1:{self.named_port('controller-port')}"
        self.format_options: list[str] = []
        self.properties: dict[str, object] = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "log.dirs": (self.folder / "data").as_posix(),
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "broker.session.timeout.ms": 4000,  # a killed broker may come back sooner
            "broker.heartbeat.interval.ms": 500,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }

    def _prepare(self) -> list[str]:
        config = self.folder / "server.properties"
        config.write_text(_as_properties(self.properties))
        java = [shutil.which("java") or "java", *_JAVA_OPTIONS, "-cp", f"{kafka_jars()}/*"]
        if not (self.folder / "data" / "meta.properties").exists():
            formatting = ["format", "--cluster-id", _CLUSTER_ID, "--config", str(config)]
            tool = [*java, "kafka.tools.StorageTool", *formatting, *self.format_options]
            subprocess.run(tool, check=True, stdout=subprocess.DEVNULL)
        return [*java, "kafka.Kafka", str(config)]


def _as_properties(properties: Mapping[str, object]) -> str:
    return "".join(f"{name}={value}\n" for name, value in properties.items())
