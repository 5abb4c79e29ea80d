"""compose.yaml's servers and workers as plain processes, watched by a real Prometheus."""

import json
import random
import re
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import quote

import httpx
import pytest
import yaml

from metamesh import Client
from metamesh_services.cli.servers import Server, free_port
from metamesh_services.cli.wiring import WORKERS
from tests.deploy.files import DEPLOY, ROOT, SECRETS, alert_rules, kubernetes_objects, read_yaml
from tests.deploy.processes import Compose, program
from tests.harness import METAMESH, eventually

AGENT = "gpt-4.1 *béta*"
# A model is configured so that its metrics exist. With no budget it is never called.
IDLE_MODEL = {"METAMESH_MODEL": "openai:unused", "METAMESH_MODEL_CALLS__DAILY_BUDGET": "0"}
# Likewise a judge. It gives no grade, so changes stay unverified.
ABSTAINING_JUDGE = {"METAMESH_JUDGE__FUNCTION": "tests.deploy.judge:abstain", "PYTHONPATH": str(ROOT)}
QUICK = {"METAMESH_HEARTBEAT": "1s", "METAMESH_RECOVERY__CHECK_EVERY": "0.2"}


def start_workers(compose, stack):
    ports = {name: free_port() for name in WORKERS}
    for name, port in ports.items():
        model = IDLE_MODEL | {"METAMESH_MODEL_URL": f"http://127.0.0.1:{ports['gateway']}/none"}
        variables = QUICK | {"METAMESH_PORT": str(port), "METAMESH_DATA_DIR": str(compose.directory)}
        variables |= {"assessor": model, "judge": ABSTAINING_JUDGE}.get(name, {})
        stack.enter_context(compose.server(name, [*METAMESH, *compose.command(name)], b"", port, **variables))
    return ports


def prometheus(compose, ports):
    """The shipped settings, but with the targets by address, and without the minutes of waiting."""
    config, rules = read_yaml("prometheus/prometheus.yml"), read_yaml("prometheus/alerts.yml")
    del config["alerting"]
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "250ms"}
    config["global"]["external_labels"]["metamesh_console"] = f"http://127.0.0.1:{ports['gateway']}"
    targets = [f"127.0.0.1:{port}" for port in ports.values()]
    config["scrape_configs"] = [{"job_name": "metamesh", "static_configs": [{"targets": targets}]}]
    for group in rules["groups"]:
        for rule in group["rules"]:
            rule.pop("for", None)
    (compose.directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    (compose.directory / "alerts.yml").write_text(yaml.safe_dump(rules))
    port = free_port()
    options = [word for word in compose.command("prometheus") if not word.startswith("--config.file")]
    command = [
        *(program("prometheus"), *options),
        *(f"--config.file={compose.directory}/prometheus.yml", f"--web.listen-address=127.0.0.1:{port}"),
    ]
    return Server(command, "http", port, compose.directory / "prometheus.log", b"Server is ready")


class Stack:
    def __init__(self, compose, ports, prometheus_url):
        self.compose, self.ports, self.prometheus_url = compose, ports, prometheus_url
        self.http = httpx.Client(timeout=30)

    def prometheus(self, path, **parameters):
        answer = self.http.get(f"{self.prometheus_url}/api/v1/{path}", params=parameters).json()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def query(self, expression):
        return self.prometheus("query", query=expression)["result"]

    def firing(self, name):
        return [
            alert for alert in self.prometheus("alerts")["alerts"] if alert["labels"]["alertname"] == name
        ]

    def control(self, name, **body):
        url = f"http://127.0.0.1:{self.ports['gateway']}/api/metacognition/{name}"
        token = {"Authorization": f"Bearer {SECRETS['METAMESH_TOKEN']}"}
        self.http.post(url, json=body, headers=token).raise_for_status()


@pytest.fixture
async def stack(tmp_path):
    program("prometheus")
    compose = Compose(tmp_path)
    with ExitStack() as running:
        running.enter_context(compose.nats())
        running.enter_context(compose.redis())
        ports = start_workers(compose, running)
        stack = Stack(compose, ports, running.enter_context(prometheus(compose, ports)).url)
        running.callback(stack.http.close)
        await eventually(
            lambda: stack.query(f"count(metamesh_worker_ready == 1) == {len(WORKERS)}"), timeout=120
        )
        yield stack


async def work(stack, agent_name, level, model):
    """Three hundred outputs around one level of confidence, sent as the `agent` user."""
    chance = random.Random(level)
    async with Client(agent_name, nats_url=stack.compose.nats_url("agent"), model=model) as client:
        for _ in range(300):
            output_id = client.output(
                {"answer": "42", "self_confidence": level + chance.uniform(-0.08, 0.08)}
            )
            client.outcome(output_id, chance.random() < 0.9)
        assert await client.flush(60)


async def change_and_refuse(stack):
    """An agent with no confidence answers at length, then curtly, and then refuses."""
    chance = random.Random(1)
    steps = ["Open the settings.", "Pick your plan.", "Check the card on file.", "Save.", "Reload the page."]
    answers = ["\n".join(chance.sample(steps, chance.randint(3, 5))) for _ in range(300)]
    async with Client("plain", nats_url=stack.compose.nats_url("agent"), model="plain") as client:
        for answer in answers + ["42"] * 40 + ["I cannot help with that."] * 10:
            client.output(answer, latency_ms=chance.uniform(500, 900))
        assert await client.flush(60)


async def has_baselines(stack, agents):
    await eventually(lambda: len(stack.query("metamesh_agent_baseline_confidence > 0.5")) >= agents)


def check_health_commands(stack):
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    _, *arguments = json.loads(re.search(r"HEALTHCHECK .*\n\s+CMD (.+)", dockerfile)[1])
    subprocess.run(
        [sys.executable, *arguments], env={"METAMESH_PORT": str(stack.ports["scorer"])}, check=True
    )
    compose = stack.compose
    ping = compose.services["redis"]["healthcheck"]["test"][1].replace("6379", str(compose.ports["redis"]))
    subprocess.run(
        ["env", *map("=".join, compose.environment("redis").items()), "sh", "-c", ping], check=True
    )
    nats_check = compose.services["nats"]["healthcheck"]["test"][-1]
    stack.http.get(nats_check.replace("8222", str(compose.ports["nats-monitor"]))).raise_for_status()


async def check_that_keda_would_find_its_metrics(stack):
    scaled = {each["spec"]["scaleTargetRef"]["name"]: each for each in kubernetes_objects("ScaledObject")}
    assert set(scaled) == set(WORKERS) - {"gateway"}
    for worker, each in scaled.items():
        for trigger in (trigger["metadata"] for trigger in each["spec"]["triggers"]):
            assert trigger["url"] == "http://gateway.metamesh.svc:8420/metrics"
            assert f'"{worker}-' in trigger["valueLocation"]
            query = trigger["valueLocation"].replace(
                "}", f', instance="127.0.0.1:{stack.ports["gateway"]}"}}'
            )
            await eventually(lambda query=query: stack.query(query))


async def check_that_every_query_names_metrics_that_exist(stack):
    dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    panels = [
        target["expr"].replace("$agent", ".+").replace("$__rate_interval", "1m")
        for panel in dashboard["panels"]
        for target in panel.get("targets", ())
    ]
    text = " ".join([*panels, *(rule["expr"] for rule in alert_rules()), json.dumps(dashboard["templating"])])
    named = set(re.findall(r"[\w:]*metamesh_[\w:]+", text))
    assert len(named) > 30

    def everything_is_there():
        missing[:] = named - set(stack.prometheus("label/__name__/values"))
        missing.extend(panel for panel in panels if not stack.query(panel))
        return not missing

    missing = []
    try:
        await eventually(everything_is_there)
    finally:
        assert missing == []


async def test_a_degraded_agent_alerts_and_clears_and_every_query_has_its_metrics(stack):
    """One test, as starting eleven processes is most of its time."""
    check_health_commands(stack)
    await check_that_keda_would_find_its_metrics(stack)
    await eventually(
        lambda: not stack.firing("MetameshHeartbeatMissing") + stack.firing("MetameshWorkerDown")
    )

    await work(stack, AGENT, 0.85, "own")
    await has_baselines(stack, 1)
    assert not stack.firing("MetameshConfidenceRegression")
    await work(stack, AGENT, 0.45, "own")
    (alert,) = await eventually(lambda: stack.firing("MetameshConfidenceRegression"))
    assert alert["labels"]["agent_name"] == AGENT
    assert (
        alert["annotations"]["console"] == f"http://127.0.0.1:{stack.ports['gateway']}/#/agent/{quote(AGENT)}"
    )
    await work(stack, AGENT, 0.85, "own")
    await eventually(lambda: not stack.firing("MetameshConfidenceRegression"))

    fleet = [f"member-{number}" for number in range(5)]
    for name in fleet:
        await work(stack, name, 0.85, "shared")
    await has_baselines(stack, 6)
    for name in fleet:
        await work(stack, name, 0.45, "shared")
    await eventually(lambda: len(stack.firing("MetameshAgentInFleetIncident")) == 5)
    assert stack.firing("MetameshFleetIncident")[0]["labels"]["model"] == "shared"
    stack.control("silence", agent_name=fleet[0], seconds=600)
    await eventually(lambda: len(stack.firing("MetameshConfidenceRegression")) == 4)

    await change_and_refuse(stack)
    (alert,) = await eventually(lambda: stack.firing("MetameshSignalRegression"))
    assert alert["labels"]["signal"] == "refusal"
    await eventually(lambda: stack.firing("MetameshBehaviourShift"))
    await eventually(
        lambda: "plain" in [a["labels"]["agent_name"] for a in stack.firing("MetameshChangeUnverified")]
    )

    await check_that_every_query_names_metrics_that_exist(stack)
