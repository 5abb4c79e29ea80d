"""The alert rules under promtool, and their routing under a real Alertmanager."""

import re
import subprocess
from importlib import import_module

import httpx
import pytest
from prometheus_client import REGISTRY

from metamesh_services.cli.servers import free_port
from metamesh_services.cli.wiring import WORKERS
from tests.deploy.files import DEPLOY, ROOT, alert_rules, read_yaml
from tests.deploy.processes import Compose, program
from tests.harness import eventually

ALERTS = {rule["alert"]: rule for rule in alert_rules() if "alert" in rule}
UNIT_TESTS = [f"prometheus/{topic}alerts_test.yml" for topic in ("", "verdict_", "switch_")]


def check(*command):
    done = subprocess.run(command, capture_output=True, text=True, cwd=DEPLOY)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_pass_their_unit_tests():
    check(program("promtool"), "check", "config", "prometheus/prometheus.yml")
    check(program("promtool"), "test", "rules", *UNIT_TESTS)


def test_amtool_accepts_the_alertmanager_settings():
    check(program("amtool"), "check-config", "alertmanager/alertmanager.yml")


def test_every_alert_has_a_unit_test_that_fires_it_a_runbook_and_a_link():
    tests = [test for name in UNIT_TESTS for test in read_yaml(name)["tests"]]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == set(ALERTS)
    assert set(re.findall(r"^### (Metamesh\w+)$", (ROOT / "docs/alerts.md").read_text(), re.M)) == set(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"
        assert "/#/" in rule["annotations"]["console"]


def test_a_replicas_own_counters_are_summed_and_those_read_from_redis_are_not():
    for name in WORKERS:
        import_module(f"metamesh_services.{name}.worker")
    own = {family.name for family in REGISTRY.collect()}
    queries = (DEPLOY / "grafana/dashboard.json").read_text() + (DEPLOY / "prometheus/alerts.yml").read_text()
    pattern = r"(\w+) by \([\w, ]+\) \((?:rate|increase)\((\w+)_(?:total|bucket)\b"
    joins = re.findall(pattern, queries)
    assert len(joins) == len(re.findall(r"\b(?:rate|increase)\(", queries))
    assert [(join, name) for join, name in joins if join != ("sum" if name in own else "max")] == []


def test_every_worker_is_missed_when_it_is_gone():
    watched = re.findall(
        r'absent\(metamesh_worker_ready\{worker="(\w+)"', ALERTS["MetameshWorkerDown"]["expr"]
    )
    assert set(watched) == set(WORKERS)


@pytest.fixture
def alertmanager(tmp_path):
    compose, port = Compose(tmp_path), free_port()
    command = [
        program("prometheus-alertmanager", "alertmanager"),
        *compose.command("alertmanager"),
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with compose.server("alertmanager", command, b"Listening on", port) as server:
        yield server.url


async def test_a_cause_inhibits_its_own_symptoms_and_only_critical_alerts_page(alertmanager):
    regression = {"kind": "confidence_regression"}
    expected = [
        ("FleetIncident", {"model": "m"}, "pager"),
        ("AgentInFleetIncident", {"agent_name": "member"}, "nobody"),
        ("ConfidenceRegression", {"agent_name": "member", **regression}, None),
        ("RecoveryFailed", {"agent_name": "member", **regression}, None),
        ("ConfidenceRegression", {"agent_name": "alone", **regression}, "tickets"),
        ("RecoveryFailed", {"agent_name": "escalated", **regression}, "pager"),
        ("ConfidenceRegression", {"agent_name": "escalated", **regression}, None),
        ("ChangeUnverified", {"agent_name": "changed"}, "tickets"),
        ("AgentOnFallback", {"agent_name": "switched"}, "tickets"),
        ("SignalLost", {"agent_name": "escalated", "kind": "signal_lost"}, "tickets"),
        ("WorkerDown", {"worker": "scorer"}, "pager"),
        ("BacklogGrowing", {"worker": "scorer"}, None),
        ("BacklogGrowing", {"worker": "critic"}, "tickets"),
        ("HeartbeatMissing", {}, None),
        ("AgentSilent", {"agent_name": "quiet"}, None),
    ]
    alerts = [
        {
            "labels": {
                "alertname": f"Metamesh{name}",
                "row": f"{row:02}",
                **ALERTS[f"Metamesh{name}"]["labels"],
                **labels,
            }
        }
        for row, (name, labels, _) in enumerate(expected)
    ]

    async def told():
        found = sorted((await client.get("/api/v2/alerts")).json(), key=lambda alert: alert["labels"]["row"])
        return [None if alert["status"]["inhibitedBy"] else alert["receivers"][0]["name"] for alert in found]

    async def as_expected():
        return await told() == [receiver for *_, receiver in expected]

    async with httpx.AsyncClient(base_url=alertmanager, timeout=30) as client:
        (await client.post("/api/v2/alerts", json=alerts)).raise_for_status()
        await eventually(as_expected, timeout=20)
