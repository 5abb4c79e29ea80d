"""Connects the assessor's decisions to the bus."""

from metamesh.runtime.worker import Mesh, Worker
from metamesh_services.assessor.settings import AssessorSettings


class Assessor(Worker):
    name = "assessor"

    def __init__(self, mesh: Mesh, settings: AssessorSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
