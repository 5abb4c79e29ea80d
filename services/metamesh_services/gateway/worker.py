"""Connects the gateway's decisions to the bus."""

from metamesh.runtime.worker import Mesh, Worker
from metamesh_services.gateway.settings import GatewaySettings


class Gateway(Worker):
    name = "gateway"

    def __init__(self, mesh: Mesh, settings: GatewaySettings) -> None:
        super().__init__(mesh)
        self.settings = settings
