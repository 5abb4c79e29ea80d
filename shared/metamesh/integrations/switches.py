"""Following `switch_model` without letting a bad fallback take the agent down."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from metamesh.agent.publisher import Publisher
from metamesh.agent.recent import Recent
from metamesh.events.mesh import Action

# How many switches are remembered. More than one is in use only when runs have their own.
MAX_REMEMBERED = 1000

# The model of this name, for an agent whose own model is the second argument.
Lookup = Callable[[str, Any], Any]


@dataclass
class FollowedSwitch:
    """A switch counts as applied once its model has answered, and as failed if its first call raises."""

    client: Publisher
    action: Action
    name: str
    proven: bool = False
    broken: bool = False

    def answered(self) -> None:
        self.proven = True
        self.client.report(self.action, "applied")

    def failed(self, error: Exception) -> None:
        self.client._warn(f"the fallback model {self.name} failed, so the agent's own is used", error)
        if not self.proven:
            self.broken = True
            self.client.report(self.action, "failed", f"{self.name}: {type(error).__name__}")

    def refused(self, reason: str) -> None:
        """One request may not use the fallback, though others may."""
        self.client._warn(f"the fallback model {self.name} was not used", reason)
        if not self.proven:
            self.client.report(self.action, "failed", f"{self.name}: {reason}")


class Fallback(NamedTuple):
    switch: FollowedSwitch
    model: Any


class SwitchFollower:
    """`models` maps the names in the mesh's policy to models, or to names for `lookup`."""

    def __init__(self, client: Publisher, models: Mapping[str, Any], lookup: Lookup) -> None:
        self._client, self._models, self._lookup = client, dict(models), lookup
        self._known: Recent[str | None, FollowedSwitch] = Recent(MAX_REMEMBERED)

    def follow(self, action: Action | None) -> FollowedSwitch | None:
        if action is None:
            return None
        name = action.params.get("model")
        if not name:
            self._client.report(action, "applied")
            return None
        if not (switch := self._known.get(action.id)):
            switch = self._known[action.id] = FollowedSwitch(self._client, action, str(name))
        return None if switch.broken else switch

    def fallback(self, action: Action | None, own_model: Any) -> Fallback | None:
        """Looked up for each request, as each may have its own model, URL and key."""
        if not (switch := self.follow(action)):
            return None
        model = self._models.get(switch.name, switch.name)
        try:
            return Fallback(switch, self._lookup(model, own_model) if isinstance(model, str) else model)
        except Exception as error:
            switch.failed(error)
            return None
