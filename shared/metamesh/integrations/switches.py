"""Following `switch_model` without letting a bad fallback take the agent down."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from metamesh.agent.publisher import Publisher
from metamesh.events.mesh import Action

# Switches that are remembered. More than one is in use only when runs have their own.
MEMORY = 1000


@dataclass
class Switch:
    """A switch counts as applied once its model has answered, and as failed if its first call raises."""

    client: Publisher
    action: Action
    name: str
    model: Any = None
    proven: bool = False

    def answered(self) -> None:
        self.proven = True
        self.client.report(self.action, "applied")

    def failed(self, error: Exception) -> None:
        self.client._complain(f"the fallback model {self.name} failed, so the agent's own is used", error)
        if not self.proven:
            self.model = None
            self.client.report(self.action, "failed", f"{self.name}: {type(error).__name__}")


class Switches:
    """`models` maps the names in the mesh's policy to models; `load` is the framework's own lookup."""

    def __init__(self, client: Publisher, models: Mapping[str, Any], load: Callable[[str], Any]) -> None:
        self._client, self._models, self._load = client, dict(models), load
        self._known: dict[str | None, Switch] = {}

    def follow(self, action: Action | None) -> Switch | None:
        if action is None:
            return None
        name = action.params.get("model")
        if not name:
            self._client.report(action, "applied")
            return None
        if not (switch := self._known.get(action.id)):
            switch = Switch(self._client, action, str(name))
            try:
                switch.model = self._model(switch.name)
            except Exception as error:
                switch.failed(error)
            if len(self._known) >= MEMORY:
                self._known.clear()
            self._known[action.id] = switch
        return None if switch.model is None else switch

    def _model(self, name: str) -> Any:
        if isinstance(model := self._models.get(name, name), str):
            model = self._models[name] = self._load(model)
        return model
