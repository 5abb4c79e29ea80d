"""Connects the selfmodel's decisions to the bus."""

from metamesh.runtime.worker import Mesh, Worker
from metamesh_services.selfmodel.settings import SelfmodelSettings


class Selfmodel(Worker):
    name = "selfmodel"

    def __init__(self, mesh: Mesh, settings: SelfmodelSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
