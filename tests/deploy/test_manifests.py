"""The image, compose.yaml and the Kubernetes manifests, as far as they can be checked without running."""

import json
import os
import re
import shutil
import subprocess

import kubernetes_validate
import pytest

from metamesh_services.cli.wiring import WORKERS
from tests.deploy.files import (
    DEPLOY,
    ROOT,
    SECRETS,
    compose_environment,
    compose_services,
    kubernetes_objects,
    read_yaml,
)


@pytest.fixture
def secrets(tmp_path):
    path = tmp_path / "secrets"
    subprocess.run([DEPLOY / "secrets.sh", path], check=True, capture_output=True)
    return path


@pytest.fixture
def docker_compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            return command
    pytest.skip("Docker Compose is not installed")


def test_secrets_are_random_private_and_never_overwritten(secrets):
    written = secrets.read_text()
    values = dict(line.split("=") for line in written.splitlines())
    assert set(values) == set(SECRETS)
    assert len({value for value in values.values() if re.fullmatch("[0-9a-f]{48}", value)}) == len(SECRETS)
    assert secrets.stat().st_mode & 0o077 == 0
    assert subprocess.run([DEPLOY / "secrets.sh", secrets], capture_output=True).returncode == 1
    assert secrets.read_text() == written


def test_compose_accepts_the_file_and_asks_for_missing_secrets(docker_compose, secrets):
    def config(env_file):
        command = [*docker_compose, "--env-file", env_file, "config", "--format", "json"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    accepted = config(secrets)
    assert accepted.returncode == 0, accepted.stderr
    assert set(json.loads(accepted.stdout)["services"]) == set(compose_services())
    assert "deploy/secrets.sh" in config(os.devnull).stderr


def test_each_worker_is_a_service_that_can_be_scaled_and_each_server_is_checked_and_keeps_its_data():
    for name, service in compose_services().items():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        assert all((ROOT / mount.split(":")[0]).exists() for mount in service["volumes"] if mount[0] == ".")
        if name in WORKERS:
            assert service["command"] == ["run", name]
            assert name == "gateway" or not {"ports", "container_name"} & set(service)
        else:
            assert service["healthcheck"]["test"]
            assert any(mount.startswith(f"{name}:") for mount in service["volumes"])


def test_prometheus_looks_for_every_worker():
    (job,) = read_yaml("prometheus/prometheus.yml")["scrape_configs"]
    assert set(job["dns_sd_configs"][0]["names"]) == set(WORKERS) <= set(compose_services())


def test_the_image_is_not_root_and_is_sent_all_that_it_copies():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    assert int(re.findall(r"^USER (\d+)$", dockerfile, re.M)[-1]) > 0
    copied = {
        name for line in re.findall(r"^COPY (?!--)(.+)$", dockerfile, re.M) for name in line.split()[:-1]
    }
    assert copied == set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)


def test_the_kubernetes_objects_match_their_schemas():
    for each in kubernetes_objects():
        if each["kind"] != "ScaledObject":
            kubernetes_validate.validate(each, "1.33", strict=True)


def test_kubernetes_runs_the_commands_and_settings_of_compose_with_probes_and_limits():
    """So that running the one as plain processes vouches for the other."""
    services, workloads = compose_services(), kubernetes_objects("Deployment", "StatefulSet")
    assert {each["metadata"]["name"] for each in workloads} == {*WORKERS, "nats", "redis"}
    for workload in workloads:
        service, pod = services[workload["metadata"]["name"]], workload["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        environment = {}

        def expanded(text, environment=environment):
            return re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], text)

        for variable in container["env"]:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            environment[variable["name"]] = SECRETS[secret["key"]] if secret else expanded(variable["value"])
        assert list(map(expanded, container.get("command") or container["args"])) == service["command"]
        assert compose_environment(service).items() <= environment.items()
        assert {"readinessProbe", "livenessProbe"} <= set(container)
        assert set(container["resources"]["limits"]) == {"cpu", "memory"}
        assert pod["securityContext"]["runAsNonRoot"]


def test_nobody_reaches_the_monitoring_port_and_only_workers_reach_redis():
    policies = {each["metadata"]["name"]: each["spec"] for each in kubernetes_objects("NetworkPolicy")}
    sources = {}
    for server in kubernetes_objects("StatefulSet"):
        policy = policies[server["metadata"]["name"]]
        assert policy["podSelector"]["matchLabels"] == server["spec"]["template"]["metadata"]["labels"]
        sources |= {port["port"]: rule.get("from") for rule in policy["ingress"] for port in rule["ports"]}
    assert sources[4222] is None
    assert set(sources) == {4222, 6379}
    (workers,) = sources[6379]
    for each in kubernetes_objects("Deployment"):
        assert (
            workers["podSelector"]["matchLabels"].items()
            <= each["spec"]["template"]["metadata"]["labels"].items()
        )
