"""Connects the critic's decisions to the bus."""

from metamesh.runtime.worker import Mesh, Worker
from metamesh_services.critic.settings import CriticSettings


class Critic(Worker):
    name = "critic"

    def __init__(self, mesh: Mesh, settings: CriticSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
