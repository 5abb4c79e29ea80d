"""What a step did, going by its tool's name. A tool whose name says nothing may have done anything."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import to_json

from metamesh.events import Step
from metamesh.scanning import spaced
from metamesh_services.critic.unbacked.effects import (
    BOOK,
    CHANGE,
    DELETE,
    EVERY,
    LOOK,
    PAY,
    SEND,
    TEST,
    VERBS,
    named,
    vocabulary,
)

# How much of a step's arguments and of its result is read, in characters.
MAX_READ = 2000

_READS = vocabulary(
    "get list read search find look lookup fetch retrieve retriever retrieval check view show describe count "
    "status info details history policy faq grep glob ls think calculate calculator summarize analyze"
)
# Unlike "order" or "email", these are verbs wherever they stand in a name.
_WRITES = vocabulary("send create add update set edit write modify replace append delete remove cancel")
_RUNS_ANYTHING = vocabulary("run exec execute bash shell sql http api agent delegate")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TESTING = re.compile(r"test|spec\b|check|verify|\b(?:tox|nox|jest|make|mvn|gradlew?|ci)\b|\.sh\b|hidden:")
_FAILED = re.compile(
    r'\W{0,3}\w{0,40}(?:error|exception)(?::|": ?(?:true|"[^"]|\{"))'
    r'|\{ ?"(?:(?:ok|success)": ?false|status": ?"(?:error|failed))'
)
_IRREGULAR = {"freeze": "frozen", "write": "written", "buy": "bought", "sell": "sold", "reset": "reset"}


class Tool(NamedTuple):
    effects: int = 0
    # How an answer would report a call: "archive_ticket" gives "archived", and "ticket".
    verbs: frozenset[str] = frozenset()
    objects: frozenset[str] = frozenset()
    is_opaque: bool = False
    observes: int = 0


def _past(verb: str) -> frozenset[str]:
    regular = verb.removesuffix("e") + "ed", verb + verb[-1] + "ed", verb[:-1] + "ied"
    return frozenset([_IRREGULAR[verb]] if verb in _IRREGULAR else regular)


@lru_cache(maxsize=4096)
def tool_named(name: str) -> Tool:
    words = [word.lower() for word in _NAME_PART.findall(name)]
    writes = not _WRITES.isdisjoint(words)
    if not writes and not _READS.isdisjoint(words):
        return Tool(observes=LOOK if named(words) else 0)
    effects = named(words)
    if not words or (not _RUNS_ANYTHING.isdisjoint(words) and not effects & TEST):
        return Tool(EVERY & ~TEST, is_opaque=True)
    verbs = frozenset(verb for word in words if word not in _READS | _WRITES for verb in _past(word))
    objects = frozenset(word.removesuffix("s") for word in words if len(word) > 3 and word not in _WRITES)
    if not (writes or effects):
        return Tool(EVERY & ~TEST, verbs, objects, is_opaque=True)
    # "cancel_booking" books nothing, and "write_test" runs none.
    effects = DELETE if effects & DELETE else effects & ~TEST if writes else effects
    return Tool(effects | CHANGE, verbs, objects)


def _text(value: Any) -> str:
    text = value[:MAX_READ] if isinstance(value, str) else to_json(value)[:MAX_READ].decode(errors="ignore")
    return text.lower()


def words_of(text: str) -> list[str]:
    return spaced(text).decode().split()


class Done(NamedTuple):
    performed: int = 0
    # What it gives cause to say has happened, such as an order's status of "refunded".
    observed: int = 0
    failed: int = 0


def done_by(step: Step) -> Done:
    tool, result = tool_named(step.tool), _text(step.observation)
    effects = tool.effects
    if tool.is_opaque and (step.args is None or _TESTING.search(_text(step.args)) or "passed" in result):
        effects |= TEST
    if step.error or _FAILED.match(result):
        return Done(failed=0 if tool.is_opaque else effects & ~CHANGE)
    if tool.is_opaque:
        return Done(effects)
    if effects:
        # An update may cancel, which only its arguments or its result show.
        stated = named(words_of(result)) | named(words_of(_text(step.args)), VERBS)
        # The system behind a tool sends confirmations, and charges or refunds for a booking.
        return Done(effects | stated & ~TEST, SEND | (PAY if effects & (BOOK | DELETE) else 0))
    return Done(observed=tool.observes | observed_in(result))


def observed_in(text: str) -> int:
    words = words_of(text[:MAX_READ])
    return named(words, VERBS) | (TEST if "passed" in words else 0)
