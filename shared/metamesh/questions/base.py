"""The shape of every question, answer and refusal."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field

from metamesh.events.base import Name, Wire
from metamesh.events.subjects import ask_subject

Q = TypeVar("Q", bound=Wire)
A = TypeVar("A", bound=Wire)
T = TypeVar("T")

ErrorCode = Literal["bad_request", "not_found", "unavailable", "internal"]

# What an agent may ask on its `own_ask_subject`. deploy/nats/nats.conf lists the same for the shared user.
AGENTS_QUESTIONS = ("assess", "score", "reviewed", "standing", "coverage", "self_model", "recurring_issues")


class AskError(Exception):
    """A question got no answer. On the wire it is `{"error": {"code", "message"}}`."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code: ErrorCode = code

    def to_json(self) -> bytes:
        return json.dumps({"error": {"code": self.code, "message": str(self)}}).encode()


@dataclass(frozen=True)
class Question(Generic[Q, A]):
    name: str
    worker: str
    request: type[Q]
    answer: type[A]

    @property
    def subject(self) -> str:
        return ask_subject(self.name)

    def read(self, reply: bytes) -> A:
        if reply.startswith(b'{"error":'):
            raise AskError(**json.loads(reply)["error"])
        return self.answer.model_validate_json(reply)


def is_among(agent_name: str, patterns: Iterable[str]) -> bool:
    # Recovery's stand-in for the fleet starts with a NUL.
    return agent_name >= "\x01" and any(fnmatchcase(agent_name, pattern) for pattern in patterns)


class Nothing(Wire):
    pass


class AboutAgent(Wire):
    agent_name: Name


class AnyAgent(Wire):
    agent_name: Name | None = None


class Paged(AnyAgent):
    """`cursor` is the `next` of the page before."""

    limit: Annotated[int, Field(ge=1, le=1000)] = 80
    cursor: str | None = None
    # A token's patterns, set by the gateway. Lists of events do not heed them.
    among: tuple[str, ...] | None = None

    def asks_for(self, agent_name: str) -> bool:
        return self.agent_name in (None, agent_name) and (
            self.among is None or is_among(agent_name, self.among)
        )


class Page(Wire, Generic[T]):
    items: list[T]
    next: str | None = None


class Done(Wire):
    """What a control did, in words for the operator."""

    message: str


class Forgotten(Done):
    was_known: bool = True


class EraseRequest(Wire):
    """Delete these agents' messages from the streams. `cursor` is the `next` of the answer before."""

    agent_names: tuple[Name, ...]
    cursor: tuple[int, int] | None = None


class Erased(Wire):
    next: tuple[int, int] | None = None
    # False if some are still on their way to the watchdog.
    is_whole: bool = True


class MatchingRequest(Wire):
    """The agents whose names match a shell-style pattern, after `cursor`."""

    pattern: Name
    cursor: str | None = None


class Replica(Wire):
    """One process. Every process answers `replicas`, so collect replies for a moment."""

    replica: str
    workers: list[str]
    version: str
    problems: list[str]
    store_text: bool = True


REPLICAS = Question("replicas", "any", Nothing, Replica)
ERASE = Question("erase", "any", EraseRequest, Erased)

# A mesh works without these.
OPTIONAL_WORKERS = ("judge", "gateway")
STATEFUL_WORKERS = ("scorer", "assessor", "critic", "judge", "watchdog", "recovery", "selfmodel")
FORGET = {worker: Question(f"forget.{worker}", worker, AboutAgent, Forgotten) for worker in STATEFUL_WORKERS}
MATCHING = {
    worker: Question(f"matching.{worker}", worker, MatchingRequest, Page[str]) for worker in STATEFUL_WORKERS
}
