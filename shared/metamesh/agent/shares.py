"""Which traffic a `switch_model` moves to its fallback."""

import hashlib
from contextvars import ContextVar

from metamesh.agent.recent import Recent
from metamesh.events.mesh import Action

# How many runs and conversations are remembered, so that their events name the model that they were given.
MAX_CHOICES = 10_000


def share_of(switch: Action) -> float:
    share = switch.params.get("share")
    return share if isinstance(share, int | float) else 1.0


def is_for(switch: Action, own_model: str | None) -> bool:
    """An agent that has not said which model it calls is taken to call the one meant."""
    return not own_model or switch.params.get("from_model") in (None, "", own_model)


def moves(switch: Action, key: str) -> bool:
    """A key's place from 0 to 1 is the same in every process and switch, so a larger share only adds keys."""
    hashed = hashlib.sha256(f"{switch.agent_name}\n{key}".encode(errors="replace")).digest()
    return int.from_bytes(hashed[:4]) / 2**32 < share_of(switch)


class ModelChoices:
    """What `current_model` answered, so that the events which follow name that model."""

    def __init__(self, own: str | None) -> None:
        self.own = self._latest = own
        self._by_key: Recent[str, str | None] = Recent(MAX_CHOICES)
        # While traffic is split, the latest answer holds only for the thread or task that got it.
        self._here: ContextVar[str | None] | None = None

    def remember(self, model: str | None, keys: tuple[str | None, ...], is_split: bool) -> None:
        for key in filter(None, keys):
            self._by_key[key] = model
        if is_split:
            here = self._here = self._here or ContextVar("metamesh_model", default=self.own)
            here.set(model)
        else:
            self._here, self._latest = None, model

    def recall(self, keys: tuple[str | None, ...]) -> str | None:
        """By the first of `keys` that was asked about."""
        here = self._here
        model = here.get() if here else self._latest
        for key in reversed(keys) if self._by_key else ():
            model = self._by_key.get(key or "", model)
        return model
