"""ORU^R01 out: what the messages say, and that they arrive, by the `hl7` package's own reading."""

import asyncio
import contextlib
import socketserver
import ssl
import threading
from datetime import UTC, datetime

import hl7
import msgspec
import pytest
import trustme

from alerts.record import Alert
from bridge.facts import Id
from bridge.paging.identifiers import KnownIds
from bridge.paging.mllp import Hl7Notifier
from bridge.paging.oru import Dialect, encode_oru, report_of
from bridge.paging.pages import Page
from bridge.paging.receivers import Hl7System
from bridge.paging.store import PagerStore
from chart.clock import HOUR_MS, now_ms
from scripts.servers import free_port
from tests.bridge.feeds import adt, obx, oru
from tests.bridge.services import action, alert, send_hl7, start_bridge, start_pager
from tests.support.hl7 import SEPTIC
from tests.support.waiting import wait_for


class Ehr:
    """Answers as `script` says, and after that with AA. It takes one connection at a time."""

    def __init__(self, tls=None):
        self.port, self.script, self.seen, self.filed = free_port(), [], [], []
        self._tls = tls
        self.start()

    def start(self):
        ehr = self

        class Server(socketserver.TCPServer):
            allow_reuse_address = True

            def finish_request(self, connection, _):
                with contextlib.suppress(OSError):
                    if ehr._tls:
                        connection = ehr._tls.wrap_socket(connection, server_side=True)
                    ehr._connection = connection
                    with connection:
                        ehr._converse(connection)

        self._server, self._connection = Server(("127.0.0.1", self.port), None), None
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def _converse(self, connection):
        pending = b""
        while data := connection.recv(65_536):
            *frames, pending = (pending + data).split(b"\x1c\r")
            for frame in frames:
                assert frame[:1] == b"\x0b"
                self.seen.append(message := hl7.parse(frame[1:].decode()))
                if (code := self.script.pop(0) if self.script else "AA") == "hang up":
                    return
                if code == "another's":
                    connection.sendall(b"\x0bMSH|^~\\&|\rMSA|AA|another\r\x1c\r")
                    return
                if code in ("AA", "CA"):
                    self.filed.append(message)
                connection.sendall(b"\x0b%s\x1c\r" % str(message.create_ack(code)).encode())

    def stop(self):
        self._server.server_close()
        if self._connection:
            with contextlib.suppress(OSError):
                self._connection.shutdown(2)
        self._server.shutdown()

    def routes(self, keys=""):
        table = f'type = "hl7"\nhost = "127.0.0.1"\nport = {self.port}\n{keys}'
        return f'fallback = "ehr"\nsettle_seconds = 0\n[receivers.ehr]\n{table}'

    def states(self):
        """By visit, once for each control id."""
        states = {}
        for message in {each["MSH.F10"]: each for each in self.filed}.values():
            if state := rows(message).get("SEPSIS_STATE"):
                states.setdefault(message["PV1.F19.R1.C1"], []).extend(state)
        return states


@pytest.fixture
def ehr():
    ehr = Ehr()
    yield ehr
    ehr.stop()


def rows(message):
    return {
        str(each[3][0][0] if "^" in str(each[3]) else each[3]): [
            message.unescape(line) for line in str(each[5]).split("~")
        ]
        for each in message.segments("OBX")
    }


def parsed(known=(), dialect=None, **fields):
    given = msgspec.convert(alert(**fields), Alert)
    report = report_of(given, given.summary)
    encoded = encode_oru(report, KnownIds(*known), Dialect(**dialect or {}), datetime.now(UTC))
    assert not set(encoded) & set(b"\x0b\x1c\n")
    return hl7.parse(encoded.decode())


def reason(text):
    fields = {"variable": "HR", "value": 1, "unit": "", "share": 0.5, "basis": "value"}
    return fields | {"time": "2026-07-01T09:30:00Z", "text": text}


def test_an_alert_is_an_oru_with_the_hospitals_numbers_and_a_row_for_each_thing():
    reasons = [reason("pulse 132"), reason("temperature 39.6 C")]
    message = parsed(time="2026-07-01T09:30:00Z", contributors=reasons, outcome="diagnosis")
    assert [str(each[0]) for each in message][:5] == ["MSH", "PID", "PV1", "OBR", "OBX"]
    assert (str(message.segment("MSH")[9]), message["MSH.F12"]) == ("ORU^R01^ORU_R01", "2.5.1")
    assert len(message["MSH.F10"]) <= 20
    assert str(message.segment("PID")[3]) == "P-secret^^^&1.2.3&ISO"
    assert [str(message.segment("PV1")[n]) for n in (3, 19)] == ["ICU^^4", "V-e^^^HOSP"]
    assert {(str(x[11]), str(x[14])) for x in message.segments("OBX")} == {
        ("F", "20260701093000+0000")
    }
    assert rows(message) == {
        "SEPSIS_STATE": ["raised"],
        "SEPSIS_RISK": ["4.1"],
        "SEPSIS_RISK_OF": ["a diagnosis in this stay"],
        "SEPSIS_REASONS": ["pulse 132", "temperature 39.6 C"],
        "SEPSIS_SUMMARY": ["Sepsis risk 4% in ICU bed 4."],
    }


def test_a_risk_is_stated_only_where_the_model_gave_one_for_that_time():
    assert rows(parsed(outcome="onset"))["SEPSIS_RISK_OF"] == ["onset within 4 h"]
    screen = rows(parsed(source="screen", level="shock"))
    assert (screen["SEPSIS_SCREEN"], "SEPSIS_RISK" in screen) == (["shock"], False)
    left = rows(parsed(kind="cleared", reason="discharged"))
    assert (left["SEPSIS_CLEARED_BECAUSE"], "SEPSIS_RISK" in left) == (["discharged"], False)


def test_text_stays_text():
    awkward = "Süd|2^a~b&c\\d"
    message = parsed(ward=f"{awkward}\r\nOBX|9\x1c\x0b", summary=awkward, patient_id="A&B|1^2")
    assert message["PV1.F3.R1.C1"] == f"{awkward}  OBX|9  "
    assert rows(message)["SEPSIS_SUMMARY"] == [awkward]
    assert (message["PID.F3.R1.C1"], message["PID.F3.R1.C4"]) == ("1^2", "A&B")


def test_the_site_names_the_rows_and_the_zone_and_no_national_number_goes_out():
    dialect = {"codes": {"risk": "30412"}, "time_zone": "Europe/London", "sending_facility": "A^B"}
    patient = [Id("p1", "Patient", logical=True), Id("77", "HOSP", "1.2"), Id("999", "SSN")]
    message = parsed((patient, [Id("V9")], Id("A5", "BILL")), dialect, time="2026-07-01T09:30:00Z")
    assert rows(message)["30412"] == ["4.1"]
    assert (message["OBR.F7"], str(message.segment("MSH")[4])) == ("20260701103000+0100", "A^B")
    assert [str(message.segment("PID")[n]) for n in (3, 18)] == ["77^^^HOSP&1.2&ISO", "A5^^^BILL"]
    assert message["PV1.F19"] == "V9"
    assert str(parsed(encounter_id="HOSP|77@20260701T0900").segment("PV1")[19]) == ""


def test_none_is_lost_when_the_receiver_or_the_pager_is_killed(cluster, ehr):
    def episodes(first, last):
        kinds = enumerate(("raised", "escalated", "cleared"), start=1)
        return [alert(f"e{n}", *kind) for kind in kinds for n in range(first, last)]

    cluster.store.note_current({"vitals:0": now_ms() + HOUR_MS})
    pager = start_pager(cluster, ehr.routes())
    ehr.script = ["AR", "hang up", "AE", "another's", "CA"]
    cluster.send("alerts", episodes(0, 20))
    wait_for(lambda: len(ehr.filed) >= 10)
    ehr.stop()
    cluster.send("alerts", episodes(20, 40))
    wait_for(lambda: pager.metric("sepsis_pager_records_total") == 120)
    ehr.start()
    wait_for(lambda: len(ehr.filed) >= 70)
    pager.kill()
    cluster.send("alerts", [*episodes(40, 50), alert("answered")])
    cluster.send("actions", [action(episode="answered")])
    start_pager(cluster, ehr.routes())
    wait_for(lambda: sum(map(len, ehr.states().values())) == 151)
    expected = {f"V-e{n}": ["raised", "escalated", "cleared"] for n in range(50)}
    assert ehr.states() == expected | {"V-answered": ["raised"]}
    assert len(ehr.filed) <= 153  # only what was on its way at a kill comes twice
    assert "V-e" not in pager.log


def test_an_error_is_given_up_in_the_end_and_a_rejection_never(cluster, ehr):
    async def outcomes():
        receiver = Hl7System(type="hl7", host="127.0.0.1", port=ehr.port)
        page = Page("e-1", "raised", msgspec.convert(alert(), Alert), now_ms())
        with contextlib.closing(Hl7Notifier("ehr", receiver, PagerStore(cluster.settings))) as to:
            return [(await to.deliver(page, ())).outcome for _ in range(21)]

    ehr.script = ["AE"] * 8 + ["AR"] * 12
    assert asyncio.run(outcomes()) == ["failed"] * 7 + ["refused"] + ["failed"] * 12 + ["sent"]


def test_tls_checks_the_receiver_and_shows_it_our_certificate(cluster, tmp_path):
    ours, stranger = trustme.CA(), trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.verify_mode = ssl.CERT_REQUIRED
    ours.configure_trust(tls)
    stranger.issue_cert("127.0.0.1").configure_cert(tls)
    ours.cert_pem.write_to_path(tmp_path / "ca")
    ours.issue_cert("pager").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own")
    ehr = Ehr(tls)
    try:
        files = f'ca_file = "{tmp_path}/ca"\ncert_file = "{tmp_path}/own"'
        pager = start_pager(cluster, ehr.routes(files))
        cluster.send("alerts", [alert()])
        wait_for(lambda: "SSLCertVerificationError" in pager.log)
        assert ehr.seen == []
        ours.issue_cert("127.0.0.1").configure_cert(tls)
        assert wait_for(ehr.states) == {"V-e": ["raised"]}
    finally:
        ehr.stop()


def test_a_flowsheet_gets_each_new_risk_once_and_the_alert_beside_it(cluster, ehr):
    def risks(visit):
        own = (each for each in ehr.filed if each["PV1.F19.R1.C1"] == visit)
        return [found for each in own if "SEPSIS_STATE" not in (found := rows(each))]

    worker, bridge = cluster.start_worker(wait=False), start_bridge(cluster)
    start_pager(cluster, ehr.routes("risk_minutes = 0.005"))
    time = f"{datetime.now(UTC):%Y%m%d%H%M%S%z}"
    pulse, other = obx("8867-4^^LN", 70, "/min"), {"patient": "P2^^^HOSP", "visit": "V2^^^HOSP"}
    send_hl7(bridge, adt("A01", time), oru(pulse, time=time), oru(pulse, time=time, **other))
    worker.wait_until_ready()
    (well,) = wait_for(lambda: risks("V2") and risks("V1"))
    assert well["SEPSIS_RISK_OF"] == ["a diagnosis in this stay"]
    send_hl7(bridge, oru(*SEPTIC, time=f"{datetime.now(UTC):%Y%m%d%H%M%S%z}", order="F2"))
    wait_for(lambda: ehr.states() and len(risks("V1")) > 1)
    (stored,) = cluster.store.states(["HOSP|V1"])
    assert risks("V1")[-1]["SEPSIS_RISK"] == [f"{100 * stored.state.risk:.1f}"]
    assert (ehr.states(), len(risks("V2"))) == ({"V1": ["raised"]}, 1)
