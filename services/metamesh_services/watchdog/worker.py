"""Connects the watchdog's decisions to the bus."""

from metamesh.runtime.worker import Mesh, Worker
from metamesh_services.watchdog.settings import WatchdogSettings


class Watchdog(Worker):
    name = "watchdog"

    def __init__(self, mesh: Mesh, settings: WatchdogSettings) -> None:
        super().__init__(mesh)
        self.settings = settings
