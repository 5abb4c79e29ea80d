"""The deployment files, read as Compose and Kubernetes would read them."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"

# NATS would take the first two for numbers, were they not quoted.
SECRETS = {
    "NATS_MESH_PASSWORD": "1e5f00",
    "NATS_AGENT_PASSWORD": "2b77aa",
    "REDIS_PASSWORD": "c0ffee",
    "METAMESH_TOKEN": "5eed5eed5eed5eed5eed5eed",
    "GRAFANA_PASSWORD": "abc123",
}


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def compose_services():
    def substitute(match):
        return SECRETS[match[1]] if match[2] != ":-" else SECRETS.get(match[1], match[3])

    text = re.sub(r"\$\{(\w+)(:[-?])?([^}]*)\}", substitute, (ROOT / "compose.yaml").read_text())
    return yaml.safe_load(text)["services"]


def compose_environment(service):
    return {name: value for name, value in service.get("environment", {}).items() if value is not None}


def kubernetes_objects(*kinds):
    documents = [
        document
        for name in read_yaml("kustomization.yaml")["resources"]
        for document in yaml.safe_load_all((DEPLOY / name).read_text())
    ]
    objects = [item for document in documents for item in document.get("items", [document])]
    return [each for each in objects if not kinds or each["kind"] in kinds]


def alert_rules():
    groups = read_yaml("prometheus/alerts.yml")["groups"]
    return [rule for group in groups for rule in group["rules"]]
