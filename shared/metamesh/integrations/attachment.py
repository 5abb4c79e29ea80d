"""What the runs of one hooked agent share: its client and its options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from metamesh.agent.client import Client, SyncClient
from metamesh.agent.labels import valid_labels
from metamesh.agent.publisher import Publisher
from metamesh.integrations.escalations import EscalationHandler, Escalations
from metamesh.integrations.switches import Lookup, SwitchFollower


@dataclass(frozen=True)
class Attachment:
    client: Publisher
    labels: Mapping[str, str]
    switches: SwitchFollower
    escalations: Escalations
    review_seconds: float
    max_revisions: int
    retry_model: str | None


_shared: dict[tuple[str, type[Publisher]], Publisher] = {}


def shared_client(agent_name: str, blocking: bool = False) -> Publisher:
    """One for each name, as programs often make a model's client anew for each request."""
    kind = SyncClient if blocking else Client
    if (client := _shared.get((agent_name, kind))) is None or client._closing:
        client = _shared[agent_name, kind] = kind(agent_name)
    return client


def attach(
    client: Publisher | str,
    labels: Mapping[str, str] | None,
    on_escalate: EscalationHandler | None,
    models: Mapping[str, Any] | None,
    lookup: Lookup,
    review_seconds: float = 0.0,
    max_revisions: int = 0,
    retry_model: str | None = None,
) -> Attachment:
    if not (review_seconds >= 0 and max_revisions >= 0):
        raise ValueError("review_seconds and max_revisions cannot be negative")
    if not isinstance(retry_model, str | None):
        raise TypeError("retry_model: expected a name, which `models` can map to a model")
    if not isinstance(client, Publisher):
        client = Client(client)
    switches = SwitchFollower(client, models or {}, lookup)
    escalations = Escalations(client, on_escalate)
    return Attachment(
        client, valid_labels(labels), switches, escalations, review_seconds, max_revisions, retry_model
    )
