"""What the runtime hands every worker."""

from dataclasses import dataclass

from metamesh.runtime.bus import Bus
from metamesh.runtime.clock import Clock
from metamesh.runtime.database import Database
from metamesh.runtime.model import Model
from metamesh.runtime.settings import Settings


@dataclass(frozen=True)
class Mesh:
    """One process's connections. `model` is None unless the operator configured one."""

    settings: Settings
    bus: Bus
    database: Database
    clock: Clock
    model: Model | None
