"""metamesh: a metacognition layer for fleets of LLM agents.

Names are loaded on first use, so that importing the package costs an agent next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metamesh.agent.client import Client as Client
    from metamesh.agent.client import SyncClient as SyncClient

_MODULES = {
    "agent.client": ("Client", "SyncClient"),
    "events.mesh": ("Action", "RecoveryAction"),
    "questions.base": ("AskError",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metamesh' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"metamesh.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
