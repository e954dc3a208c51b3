import re
import subprocess

import yaml

from tests.support.cluster import ROOT

RULES = ROOT / "monitoring" / "rules.yml"


def test_promtool_accepts_the_alerting_rules_and_their_cases():
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", RULES.with_name("rules.test.yml")], check=True)


def test_every_rule_reads_metrics_that_exist_and_has_a_runbook_row(cluster):
    exported = cluster.start_worker().get("/metrics")[1]
    bridge = "".join(path.read_text() for path in (ROOT / "bridge").rglob("*.py"))
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]:
        assert rule["alert"] in runbook
        for name in re.findall(r"sepsis_\w+", rule["expr"]):
            own = re.sub(r"^sepsis_(bridge|pager)_|_total$", "", name)
            assert f"# TYPE {name} " in exported or f'{own}"' in bridge, name


def test_compose_publishes_on_loopback_only_and_checks_every_service():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert {"kafka", "redis", "worker", "bridge", "pager"} <= services.keys()
    for service in services.values():
        assert service["healthcheck"]["test"]
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
