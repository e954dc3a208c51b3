import json
import os
import subprocess
import sys

import pytest

from stream.runtime.settings import Settings, read_settings


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SEPSIS_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SEPSIS_KAFKA", "kafka://hunter2"),
        ("SEPSIS_REDIS", "redis://user:hunter2"),
        ("SEPSIS_NAMESPACE", "hunter2:*"),
        ("SEPSIS_DEVICE", "hunter2"),
        ("SEPSIS_KAFKA_PASSWORD", "hunter2"),
        ("SEPSIS_KAFKA_CA_FILE", __file__),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit) as refusal:
        read_settings(Settings)
    assert name[:12] in str(refusal.value)
    assert value not in str(refusal.value)


def test_a_password_goes_over_tls_unless_that_is_turned_off():
    login = {"kafka_sasl": "PLAIN", "kafka_username": "u", "kafka_password": "p"}
    assert Settings(**login).kafka_options()["security_protocol"] == "SASL_SSL"
    plain = Settings(**login, kafka_tls=False)
    assert plain.kafka_options()["security_protocol"] == "SASL_PLAINTEXT"


def test_logs_are_json_without_values_and_without_floods():
    program = """
import logging, structlog
from stream.runtime.logs import configure_logs
configure_logs()
marker = "Zz9" + "marker"
for _ in range(100):
    logging.getLogger("aiokafka").error("node %d sent %r: %s", 1, marker, OSError(marker))
logging.getLogger("aiokafka").debug(marker)
structlog.get_logger("stream.worker.worker").error("failed", exc_info=ValueError(marker))
"""
    log = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    library, ours = map(json.loads, log.splitlines())
    assert library["event"] == "node 1 sent '...': OSError"
    assert (ours["event"], ours["error"]) == ("failed", "ValueError")
    assert "Zz9marker" not in log
