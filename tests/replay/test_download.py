import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from cohort import read_cohort
from replay.download import app

STAY = "HR|Age|ICULOS|SepsisLabel\n80|60|1|0\n"


class Mirror(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.server.faults.pop(self.path, None) == "cut short":
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(STAY[:-4].encode())
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    root = tmp_path / "mirror"
    for name in (
        "training_setA/p000001.psv",
        "training_setA/p000002.psv",
        "training_setB/p100001.psv",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(STAY)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Mirror, directory=root)) as server:
        server.root, server.asked, server.faults = root, [], {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def download(mirror, folder, path=""):
    source = f"http://127.0.0.1:{mirror.server_port}/{path}"
    return CliRunner().invoke(app, [str(folder), "--source", source])


def test_what_is_downloaded_can_be_read_despite_a_broken_transfer(mirror, tmp_path):
    mirror.faults["/training_setA/p000002.psv"] = "cut short"
    assert download(mirror, tmp_path / "data").exit_code == 0
    assert (tmp_path / "data/training_setA/p000002.psv").read_text() == STAY
    stays = read_cohort(tmp_path / "data").stays.select("encounter_id", "hospital")
    assert stays.rows() == [("p000001", "A"), ("p000002", "A"), ("p100001", "B")]


def test_a_second_run_fetches_only_what_is_missing(mirror, tmp_path):
    download(mirror, tmp_path / "data")
    (tmp_path / "data/training_setB/p100001.psv").unlink()
    mirror.asked.clear()
    assert "3 stays, 1 of them new" in download(mirror, tmp_path / "data").output
    assert [path for path in mirror.asked if path.endswith(".psv")] == [
        "/training_setB/p100001.psv"
    ]


def test_a_login_page_is_not_saved_as_data(mirror, tmp_path):
    (mirror.root / "training_setA/p000001.psv").write_text("<html>Please sign in</html>")
    result = download(mirror, tmp_path / "data")
    assert (result.exit_code, "not a PhysioNet" in result.output) == (1, True)
    assert not (tmp_path / "data/training_setA/p000001.psv").exists()


def test_a_wrong_address_is_named(mirror, tmp_path):
    assert "answered 404" in download(mirror, tmp_path / "data", "elsewhere").output
