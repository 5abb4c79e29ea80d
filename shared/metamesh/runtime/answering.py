"""Turns a worker's `Answer` into a reply that is always JSON, refusals included."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

import structlog
from pydantic import ValidationError

from metamesh.events.codec import explain
from metamesh.events.subjects import agent_token, asking_token
from metamesh.questions.base import FORGET, AnyAgent, AskError
from metamesh.questions.recovery import PAUSE, RESUME, SILENCE
from metamesh.runtime.database import past_maxmemory
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.logs import describe
from metamesh.runtime.worker import Answer, Mesh

log = structlog.get_logger()

# An operator needs these most when Redis is full.
_URGENT = {PAUSE.name, RESUME.name, SILENCE.name, *(question.name for question in FORGET.values())}


def replier(answer: Answer[Any, Any], mesh: Mesh) -> Callable[[bytes], Awaitable[bytes]]:
    question = answer.question

    async def reply(body: bytes) -> bytes:
        try:
            request = question.request.model_validate_json(body.strip() or b"{}")
        except ValidationError as error:
            return AskError("bad_request", explain(error)).to_json()
        try:
            with past_maxmemory() if question.name in _URGENT else nullcontext():
                encoded: bytes = (await answer.reply(request)).model_dump_json().encode()
        except AskError as error:
            return error.to_json()
        except UnavailableError as error:
            return AskError("unavailable", f"the {question.worker} worker is waiting for {error}").to_json()
        except Exception as error:
            reason = describe(error, mesh.settings.store_text)
            log.error("a question failed", question=question.name, error=reason)
            return AskError("internal", f"the {question.worker} worker failed: {reason}").to_json()
        if len(encoded) > mesh.bus.max_body:
            return AskError(
                "bad_request", "the answer is too large for NATS; ask with a lower limit"
            ).to_json()
        return encoded

    return reply


def only_about_itself(reply: Callable[[bytes], Awaitable[bytes]]) -> Callable[[str, bytes], Awaitable[bytes]]:
    """For an agent's own subject. NATS checks who may use the subject, but cannot read the question."""

    async def checked(subject: str, body: bytes) -> bytes:
        try:
            about = AnyAgent.model_validate_json(body.strip() or b"{}").agent_name
        except ValidationError as error:
            return AskError("bad_request", explain(error)).to_json()
        if about is not None and agent_token(about) != asking_token(subject):
            return AskError("bad_request", "on its own subject, an agent can ask only about itself").to_json()
        return await reply(body)

    return checked
