"""Builds workers by name. Each is imported only where it runs."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from metamesh.runtime.clock import Clock
from metamesh.runtime.errors import StartError
from metamesh.runtime.host import Host
from metamesh.runtime.worker import Mesh, Worker
from metamesh_services.cli.config import MeshSettings

# In the order that events flow.
WORKERS = ("assessor", "scorer", "critic", "judge", "watchdog", "recovery", "selfmodel", "gateway")


def build_host(names: Sequence[str], settings: MeshSettings, clock: Clock | None = None) -> Host:
    if unknown := [name for name in names if name not in WORKERS]:
        raise StartError(f"There is no worker named {unknown[0]!r}. Choose from {', '.join(WORKERS)}.")

    def build(mesh: Mesh) -> list[Worker[Any]]:
        return [
            getattr(import_module(f"metamesh_services.{name}.worker"), name.title())(
                mesh, getattr(settings, name)
            )
            for name in WORKERS
            if name in names
        ]

    return Host(settings, build, clock)
