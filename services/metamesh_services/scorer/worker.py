"""Connects the scorer's decisions to the bus."""

from metamesh.runtime.worker import Mesh, Worker
from metamesh_services.scorer.settings import ScorerSettings


class Scorer(Worker):
    name = "scorer"

    def __init__(self, mesh: Mesh, settings: ScorerSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
