"""Connects the recovery's decisions to the bus."""

from metamesh.runtime.worker import Mesh, Worker
from metamesh_services.recovery.settings import RecoverySettings


class Recovery(Worker):
    name = "recovery"

    def __init__(self, mesh: Mesh, settings: RecoverySettings) -> None:
        super().__init__(mesh)
        self.settings = settings
