"""Following `switch_model` without letting a bad fallback take the agent down."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from metamesh.agent import shares
from metamesh.agent.publisher import Publisher
from metamesh.agent.recent import Recent
from metamesh.events.mesh import Action

# How many switches are remembered. More than one is in use only when runs have their own.
MAX_REMEMBERED = 1000

# The model of this name, for an agent whose own model is the second argument.
Lookup = Callable[[str, Any], Any]


@dataclass
class FollowedSwitch:
    """A switch counts as applied once its model has answered, and as failed if its first call raises.

    A second try at one reply is a switch with no `action`.
    """

    client: Publisher
    action: Action | None
    name: str
    proven: bool = False
    broken: bool = False

    def answered(self) -> None:
        self.proven = True
        if self.action:
            self.client.report(self.action, "applied", is_split=shares.share_of(self.action) < 1)

    def failed(self, error: Exception) -> None:
        self.broken = not self.proven
        self.client._warn(f"the fallback model {self.name} failed", error)
        self._report_failure(type(error).__name__)

    def refused(self, reason: str) -> None:
        """One request could not use the fallback, though others may."""
        self.client._warn(f"the fallback model {self.name} was not used", reason)
        self._report_failure(reason)

    def _report_failure(self, reason: str) -> None:
        if self.action and not self.proven:
            self.client.report(self.action, "failed", f"{self.name}: {reason}")


class Fallback(NamedTuple):
    switch: FollowedSwitch
    model: Any


class SwitchFollower:
    """`models` maps the names in the mesh's policy to models, or to names for `lookup`."""

    def __init__(self, client: Publisher, models: Mapping[str, Any], lookup: Lookup) -> None:
        self._client, self._models, self._lookup = client, dict(models), lookup
        self._known: Recent[str | None, FollowedSwitch] = Recent(MAX_REMEMBERED)

    def follow(self, action: Action | None, own_name: str | None, key: str) -> FollowedSwitch | None:
        """None unless `action` moves the conversation `key`, whose own model is called `own_name`."""
        if action is None or not shares.is_for(action, own_name):
            return None
        name = action.params.get("model")
        if not name or shares.share_of(action) <= 0:
            self._client.report(action, "applied")
            return None
        if not (switch := self._known.get(action.id)):
            switch = self._known[action.id] = FollowedSwitch(self._client, action, str(name))
        return switch if shares.moves(action, key) and not switch.broken else None

    def fallback(self, switch: FollowedSwitch | None, own_model: Any) -> Fallback | None:
        """Looked up for each request, as each may have its own model, URL and key."""
        if switch is None:
            return None
        model = self._models.get(switch.name, switch.name)
        try:
            return Fallback(switch, self._lookup(model, own_model) if isinstance(model, str) else model)
        except Exception as error:
            switch.failed(error)
            return None
