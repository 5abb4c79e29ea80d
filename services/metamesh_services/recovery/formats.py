"""A page or its resolution, as each kind of receiver wants it."""

import base64
import hmac
import html
import json
from typing import Any, NamedTuple

from metamesh.clipping import clip
from metamesh.questions.recovery import IncidentRow
from metamesh_services.recovery.receivers import Receiver, decoded

SLACK_HEADER, SLACK_SECTION, PAGERDUTY_SUMMARY = 150, 3000, 1024
AGENTS_NAMED = 20


class Message(NamedTuple):
    """`id` is the same on every try."""

    id: str
    incident: IncidentRow
    is_resolution: bool
    console_url: str | None
    # The incident that the link leads to, if not this one.
    linked_id: str | None = None

    @property
    def is_notice(self) -> bool:
        """The agent is on a fallback, and needs nobody at once."""
        return not self.is_resolution and self.incident.state == "mitigating"

    @property
    def title(self) -> str:
        state = "Resolved: " if self.is_resolution else "Switched: " if self.is_notice else ""
        return f"{state}{self.incident.agent_name or 'Fleet'}: {self.incident.kind}"

    @property
    def summary(self) -> str:
        ends = [e.summary for e in self.incident.timeline if e.detail.get("state") == "resolved"]
        if not (self.is_resolution and ends):
            return " ".join(filter(None, [self.incident.summary, self.incident.advice]))
        why = ends[-1].removeprefix("resolved: ").rstrip(".")
        return f"{why[:1].upper()}{why[1:]}."

    @property
    def text(self) -> str:
        return f"{self.title}. {self.summary}"

    @property
    def link(self) -> str:
        console = (self.console_url or "").rstrip("/")
        return f"{console}/#/incidents/{self.linked_id or self.incident.incident_id}"

    @property
    def links(self) -> dict[str, str]:
        links = {"Incident": self.console_url and self.link, "Trace": self.incident.trace_link}
        return {name: url for name, url in links.items() if url}

    @property
    def facts(self) -> dict[str, str]:
        """No example's text is among them: these go to a third party."""
        incident, named = self.incident, self.incident.agents[:AGENTS_NAMED]
        facts = {
            "signal": incident.signal,
            "labels": _pairs(incident.labels),
            "coincides with": _pairs(incident.coincides_with),
            "model": incident.model,
            "run": incident.run_id,
            "agents": ", ".join(named) + (", …" if incident.agent_count > len(named) else ""),
            "incident": incident.incident_id,
        }
        return {name: value for name, value in facts.items() if value}


def _pairs(values: dict[str, Any] | None) -> str:
    return ", ".join(f"{name}={value}" for name, value in (values or {}).items())


def _webhook(message: Message) -> dict[str, Any]:
    event = (
        "incident.resolved"
        if message.is_resolution
        else "incident.mitigating"
        if message.is_notice
        else "incident.escalated"
    )
    page = {"type": event, "text": message.text, "link": message.link}
    return page | message.incident.model_dump(mode="json")


def _escaped(text: str, limit: int) -> str:
    """Slack reads `&`, `<` and `>` as markup, as in `<!channel>`. Its limits count their escapes."""
    escaped = html.escape(text, quote=False)
    if len(escaped) <= limit:
        return escaped
    cut = escaped[: limit - 1]
    return (cut[: cut.rfind("&")] if cut.rfind("&") > cut.rfind(";") else cut) + "…"


def _slack(message: Message) -> dict[str, Any]:
    def plain(text: str, limit: int) -> dict[str, Any]:
        return {"type": "plain_text", "text": _escaped(text, limit), "emoji": False}

    facts = "\n".join(f"{name}: {value}" for name, value in message.facts.items())
    blocks = [
        {"type": "header", "text": plain(message.title, SLACK_HEADER)},
        {"type": "section", "text": plain(f"{message.summary}\n{facts}".strip(), SLACK_SECTION)},
    ]
    for name, url in message.links.items():
        # A bar would end the address.
        if len(link := f"<{html.escape(url, quote=False).replace('|', '%7C')}|{name}>") <= SLACK_SECTION:
            blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
    text = _escaped(message.text, SLACK_SECTION)
    return {"text": text, "blocks": blocks, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _pagerduty(message: Message, routing_key: str) -> dict[str, Any]:
    incident = message.incident
    alert = {"routing_key": routing_key, "dedup_key": f"metamesh-{incident.incident_id}"}
    if message.is_resolution:
        return alert | {"event_action": "resolve"}
    return alert | {
        "event_action": "trigger",
        "client": "metamesh",
        "links": [{"href": url, "text": name} for name, url in message.links.items()],
        "payload": {
            "summary": clip(" ".join(message.text.split()), PAGERDUTY_SUMMARY),
            "source": clip(incident.agent_name or incident.model or "fleet", 255),
            "severity": "warning" if message.is_notice else "critical",
            "timestamp": incident.opened_at.isoformat(),
            "class": incident.kind,
            "custom_details": message.facts,
        },
    }


def _signature(secret: str, message_id: str, sent_at: int, body: bytes) -> dict[str, str]:
    """The Standard Webhooks scheme. `webhook_secret` may also be plain text, which is then the key."""
    signed = f"{message_id}.{sent_at}.".encode() + body
    signature = hmac.digest(decoded(secret) or secret.encode(), signed, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(sent_at),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def request_for(receiver: Receiver, message: Message, sent_at: int) -> tuple[dict[str, str], bytes]:
    """The headers and the body."""
    if receiver.routing_key:
        content = _pagerduty(message, receiver.routing_key.get_secret_value().strip())
    else:
        content = _slack(message) if receiver.format == "slack" else _webhook(message)
    headers, body = {"content-type": "application/json"}, json.dumps(content).encode()
    if receiver.secret:
        headers |= _signature(receiver.secret.get_secret_value(), message.id, sent_at, body)
    return headers, body
