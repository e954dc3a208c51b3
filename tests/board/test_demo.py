import re
import signal
import socket
import subprocess
import sys

from tests.board.harness import Client
from tests.support.cluster import Process
from tests.support.waiting import wait_for

DEMO = [sys.executable, "-m", "stream.demo"]


def test_the_demo_prints_explained_alerts_and_ends_when_nobody_watches():
    result = subprocess.run(DEMO, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"RAISED .* Simulated ward bed \d+: \w+", result.stdout)
    without_fever = re.findall(r"(?:RAISED|ESCALATED) .* Simulated ED bed 2.*", result.stdout)
    assert without_fever
    assert not any(re.search(r"temperature 3[89]", line) for line in without_fever)
    assert "http" not in result.stdout


def test_the_demo_serves_a_live_ward_on_a_free_port_until_interrupted(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*DEMO, "--serve", "--port", str(taken.getsockname()[1])]
        demo = Process(command, None, tmp_path / "log")
        try:
            board = Client(int(wait_for(lambda: re.search(r"127\.0\.0\.1:(\d+)/", demo.log))[1]))
            assert "Simulated patients" in board.request("/").text
            first = board.request("/api/patients").json["patients"]
            assert len(first) == 12
            assert board.act(first[0], "acknowledge").status == 201
            wait_for(lambda: board.request("/api/patients").json["patients"][-1] != first[-1])
            demo.popen.send_signal(signal.SIGINT)
            assert demo.popen.wait(60) == 0
        finally:
            demo.kill()
    assert "Traceback" not in demo.log
