"""Sends pages: signed, from the work queue, one try for each message."""

import asyncio
import base64
import binascii
import hmac
import json
import time
from contextlib import suppress
from typing import Any

import httpx
import structlog

from metamesh.events.cause import Delivery
from metamesh.runtime.transaction import Transaction
from metamesh_services.recovery import metrics, paging, views
from metamesh_services.recovery.case import Case
from metamesh_services.recovery.records import Record
from metamesh_services.recovery.settings import RecoverySettings
from metamesh_services.recovery.steps import Steps
from metamesh_services.recovery.store import PageDue

log = structlog.get_logger()

# How much longer than the request a dead replica's lock on a page lasts.
LOCK_MARGIN = 5


def signed_headers(secret: str, page_id: str, sent_at: int, body: bytes) -> dict[str, str]:
    """The Standard Webhooks scheme, in which a secret that starts with `whsec_` is base64."""
    key = secret.encode()
    if secret.startswith("whsec_"):
        with suppress(binascii.Error):
            key = base64.b64decode(key.removeprefix(b"whsec_") + b"==")
    signature = hmac.digest(key, f"{page_id}.{sent_at}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": page_id,
        "webhook-timestamp": str(sent_at),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def page_body(record: Record, settings: RecoverySettings) -> bytes:
    incident = views.row(record, settings.trace_url)
    text = f"{incident.agent_name or 'Fleet'}: {incident.kind}. {incident.summary}"
    link = f"{(settings.console_url or '').rstrip('/')}/#/incidents/{record.id}"
    page = {"type": "incident.escalated", "text": text, "link": link}
    return json.dumps(page | incident.model_dump(mode="json")).encode()


class Webhook:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._settings, self._store = steps, steps.settings, steps.store
        self._client: httpx.AsyncClient | None = None

    async def on_due(self, deliveries: list[Delivery[PageDue]]) -> None:
        for delivery in deliveries:
            # A redelivery may reach another replica while this one is still waiting for its answer.
            lock = self._store.fleet_key(f"paging:{delivery.event.incident_id}")
            held_ms = int((self._settings.webhook_timeout + LOCK_MARGIN) * 1000)
            while not (await self._store.run([("SET", lock, 1, "NX", "PX", held_ms)]))[0]:
                await asyncio.sleep(0.2)
            try:
                await self._try(delivery.event)
            finally:
                await self._store.run([("DEL", lock)])

    async def _try(self, due: PageDue) -> None:
        def is_due(record: Record) -> bool:
            return record.page == "sending" and record.page_tries == due.tries

        record = await views.find(self._store, due.incident_id)
        if record is None or not is_due(record):
            return
        failure = await self._post(record)
        metrics.WEBHOOKS.labels("failed" if failure else "sent").inc()
        if failure:
            log.warning("the webhook failed", incident=record.id, tries=due.tries + 1, error=failure)

        def note(_: Transaction[Any], case: Case) -> None:
            if (incident := case.incidents.get(due.incident_id)) and is_due(incident):
                paging.on_sent(case, incident, failure, self._steps.clock.now())

        await self._steps.update([due.agent_name], lambda *_: [due.incident_id], note)

    async def _post(self, record: Record) -> str | None:
        """Return why it failed, in words that cannot hold the URL."""
        url, secret = self._settings.webhook_url, self._settings.webhook_secret
        if url is None or secret is None:
            return "this replica has no webhook_url"
        if self._client is None:
            # Loading the certificates takes long enough to show in the latency of actions.
            self._client = await asyncio.to_thread(httpx.AsyncClient, timeout=None)
        body = page_body(record, self._settings)
        headers = signed_headers(
            secret.get_secret_value(), f"{record.id}-page-{record.pages}", int(time.time()), body
        )
        try:
            async with (
                asyncio.timeout(self._settings.webhook_timeout),
                self._client.stream(
                    "POST", url.get_secret_value(), content=body, headers=headers
                ) as response,
            ):
                return None if response.is_success else f"status {response.status_code}"
        except TimeoutError:
            return "no answer in time"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return type(error).__name__

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
