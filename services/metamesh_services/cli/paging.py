"""`metamesh test-page`: what recovery would send to a receiver, sent from here."""

import secrets
import time

import httpx

from metamesh.events.base import moment
from metamesh.questions.recovery import IncidentRow
from metamesh.runtime.errors import StartError
from metamesh_services.cli.terminal import say
from metamesh_services.recovery.formats import Message
from metamesh_services.recovery.posting import post
from metamesh_services.recovery.settings import RecoverySettings


async def send_test_page(settings: RecoverySettings, name: str, resolve: bool) -> None:
    if not (receiver := settings.receiver_named(name)):
        known = ", ".join(settings.receiver_names) or "none"
        raise StartError(f"There is no receiver named {name!r}. The settings have: {known}.")
    now = moment(time.time())
    incident = IncidentRow(
        incident_id=f"test-{secrets.token_hex(6)}",
        agent_name="metamesh-test",
        kind="test",
        state="escalated",
        summary="This is a test from `metamesh test-page`. No agent has regressed.",
        opened_at=now,
        updated_at=now,
    )
    rows = {"page": incident}
    if resolve and receiver.send_resolved:
        rows["resolution"] = incident.model_copy(update={"state": "resolved"})
    async with httpx.AsyncClient(timeout=None) as client:
        for what, row in rows.items():
            message = Message(f"{row.incident_id}-{what}-1", row, what == "resolution", settings.console_url)
            if failure := (await post(client, receiver, message, settings.webhook_timeout)).failure:
                raise StartError(f"The receiver {name} did not take the test {what}: {failure}.")
            say(f"The receiver {name} took the test {what}.")
