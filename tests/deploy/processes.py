"""Runs a service of compose.yaml as a plain process: its command and settings, on loopback."""

import re
import shutil
from pathlib import Path

import pytest

from metamesh_services.cli.programs import require
from metamesh_services.cli.servers import Server, free_port
from tests.deploy.files import ROOT, SECRETS, compose_environment, compose_services


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not installed")


class Compose:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.services = compose_services()
        self.ports = {name: free_port() for name in ("nats", "redis", "nats-monitor")}

    def local(self, name, text):
        """`text` with the service's mounts and its neighbours' addresses replaced by local ones."""
        for volume in self.services[name].get("volumes", ()):
            source, target = volume.split(":")[:2]
            place = ROOT / source if source.startswith(".") else self.directory / source
            text = re.sub(rf"(^|=){re.escape(target)}", rf"\g<1>{place}", text)
        text = text.replace("@nats:4222", f"@127.0.0.1:{self.ports['nats']}")
        return text.replace("@redis:6379", f"@127.0.0.1:{self.ports['redis']}")

    def command(self, name):
        return [self.local(name, word) for word in self.services[name]["command"]]

    def environment(self, name):
        return {key: self.local(name, text) for key, text in compose_environment(self.services[name]).items()}

    def server(self, name, command, ready, port, **environment):
        variables = [f"{key}={text}" for key, text in (self.environment(name) | environment).items()]
        log = self.directory / name / "process.log"
        return Server(["env", *variables, *command], "http", port, log, ready)

    def nats(self):
        first, *options = self.command("nats")
        options[options.index("8222")] = str(self.ports["nats-monitor"])
        port = self.ports["nats"]
        command = [require(first), *options, "-a", "127.0.0.1", "-p", str(port)]
        return self.server("nats", command, b"Server is ready", port)

    def redis(self):
        first, *options = self.command("redis")
        port = self.ports["redis"]
        command = [require(first), *options, "--bind", "127.0.0.1", "--port", str(port)]
        return self.server("redis", command, b"eady to accept connections", port)

    def nats_url(self, user):
        return f"nats://{user}:{SECRETS[f'NATS_{user.upper()}_PASSWORD']}@127.0.0.1:{self.ports['nats']}"
