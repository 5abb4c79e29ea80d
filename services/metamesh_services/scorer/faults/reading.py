"""What one output shows by itself, before its agent's habits are known."""

import re
from collections.abc import Set
from itertools import islice
from typing import Any, NamedTuple

from metamesh import garbling
from metamesh.clipping import clip_middle
from metamesh.confidence.reasoning import without_reasoning
from metamesh.events import Output
from metamesh.events.fleet import Fault, Garbling
from metamesh_services.scorer.faults import refusal, structure, truncation

# Of a longer text, only this much is read, half from each end.
MAX_TEXT = 16_000
# Of a JSON value, the longest text among this many values is read.
MAX_VALUES = 40

# Without case or underscores: OpenAI, Anthropic, Google, Bedrock, Mistral, Cohere, watsonx and OpenTelemetry.
_REFUSED = frozenset(
    {"contentfilter", "contentfiltered", "refusal", "safety", "recitation", "blocklist", "prohibitedcontent"}
    | {"spii", "imagesafety", "modelarmor", "guardrailintervened", "errortoxic", "sensitive"}
)
_CUT_OFF = frozenset(
    {
        "length",
        "maxtokens",
        "maxoutputtokens",
        "maxcompletiontokens",
        "modellength",
        "tokenlimit",
        "timelimit",
    }
    | {"modelcontextwindowexceeded", "errorlimit", "incomplete", "insufficientsystemresource"}
)
_CALLED = frozenset({"toolcalls", "toolcall", "tooluse", "functioncall"})
# The model ended the reply itself, so its last sentence is whole, with or without a full stop.
_FINISHED = _CALLED | {"stop", "endturn", "stopsequence", "complete", "completed", "eos", "eostoken"}

_BLANK = re.compile(
    r"(?:[\s\u200b-\u200d\u2060\ufeff\x00.…\"'\[\]{}]|```(?:json)?|null|<\|\w{1,30}\|>|</s>|<eos>|<end_of_turn>)*+"
)
_ANSWERS = frozenset({"answer", "final_answer", "content", "text", "output", "response", "reply", "parts"})
_REASONS = frozenset({"reasoning", "reasoning_content", "thinking", "redacted_thinking", "thought"})
_ASIDES = {"confidence", "self_confidence", "role", "type"}
_CALL_KEYS = ({"name", "arguments"}, {"name", "parameters"}, {"type", "name", "parameters"}, {"tool_calls"})


class Reading(NamedTuple):
    fault: Fault | None = None
    garbling: Garbling | None = None
    # It has no answer in it, even if another fault says why.
    blank: bool = False
    # None if its shape is not known.
    traits: Set[int] | None = None
    # How it is garbled, unless its agent has a habit of this.
    oddity: Garbling | None = None

    @property
    def unusable_for(self) -> Fault | None:
        """The fault that makes it unfit to present, if it has one."""
        return self.fault if self.blank or self.fault == "garbled" else None


def _is_blank(value: Any, depth: int = 0) -> bool:
    if isinstance(value, str):
        # Within JSON, "[]", "null" or a space can be the answer.
        return not value if depth else bool(_BLANK.fullmatch(value))
    if isinstance(value, list):
        return len(value) <= 4 and depth < 3 and all(_is_blank(item, depth + 1) for item in value)
    if not isinstance(value, dict):
        return value is None
    if not value or (isinstance(kind := value.get("type"), str) and kind in _REASONS):
        return True
    if len(value) > 8 or depth >= 3:
        return False
    # Outside a chat message, a reasoned answer of "" is meant.
    answers = value.keys() - _ASIDES - (_REASONS if "role" in value else set())
    return bool(answers) and answers <= _ANSWERS and all(_is_blank(value[key], depth + 1) for key in answers)


def longest_text(value: Any) -> str:
    """Among the first strings of a JSON value, outermost first. A text that is not JSON is itself."""
    found = structure.find_json(value) if isinstance(value, str) and len(value) <= MAX_TEXT else None
    values = [found.value if found and found.alone else value]
    for each in values:
        if isinstance(each, dict | list):
            values += islice(each.values() if isinstance(each, dict) else each, MAX_VALUES - len(values))
    return max((each for each in values if isinstance(each, str)), key=len, default="")


def _garbling(text: str, task: str | None) -> tuple[Garbling | None, Garbling | None]:
    """How the text is garbled for certain, and how it may be."""
    if garbling.leaks_call(text):
        return "leaked_tool_call", None
    if garbling.repeats(text, task):
        return "repetition", None
    stray, foreign = garbling.scripts(text, task)
    return "stray_script" if stray else None, "stray_script" if foreign else None


def _refuses(value: Any) -> bool:
    """Other fields may quote a refusal, or reason about what cannot be done."""
    if not isinstance(value, dict):
        return False
    if isinstance(stated := value.get("refusal"), str) and len(stated) > 12:
        return True
    named = [value[key] for key in (*_ANSWERS, "message", "error", "result") if key in value]
    return any(isinstance(text, str) and len(text) > 8 and refusal.declines(text) for text in named)


def _is_cut(text: str, whole: bool, finished: bool) -> bool:
    if whole and (truncation.in_open_fence(text) or structure.is_open(text)):
        return True
    if not whole and structure.opens_object(text):
        return text[-1] not in "}]`"
    return not finished and truncation.stops_short(text)


def read(output: Output) -> Reading:
    """An output gets one fault, the one that says most about its cause."""
    value, text, whole = output.output, None, True
    reason = (output.finish_reason or "").rpartition(".")[2].lower().replace("_", "").replace("-", "")
    if isinstance(value, str):
        answer = without_reasoning(value)
        whole, text = len(answer) <= MAX_TEXT, clip_middle(answer, MAX_TEXT, "\n").strip()
        found = structure.find_json(text) if whole else None
        value = found.value if found and found.alone else text
    else:
        found = structure.Found(value) if isinstance(value, dict | list) else None
    blank = _is_blank(value)
    if blank and reason in _CALLED:
        return Reading()
    prose = value if isinstance(value, str) else None
    if reason in _REFUSED or (
        refusal.declines(prose) or refusal.lectures(prose) if prose else _refuses(value)
    ):
        return Reading("refusal", blank=blank)
    if blank:
        return Reading("empty", blank=True)
    checked = prose or clip_middle(longest_text(value), MAX_TEXT, "\n")
    garbled, oddity = _garbling(checked, output.task)
    if garbled:
        return Reading("garbled", garbled)
    if text and isinstance(value, dict) and len(value) <= 3 and set(value) in _CALL_KEYS:
        oddity = "leaked_tool_call"
    finished = reason in _FINISHED
    if reason in _CUT_OFF or (
        prose and not (found and prose[-1] in "}`") and _is_cut(prose, whole, finished)
    ):
        return Reading("truncated", oddity=oddity)
    traits = structure.traits(found) if found else set()
    if finished or not (prose and truncation.lacks_full_stop(prose)):
        traits.add(structure.PUNCTUATED)
    return Reading(traits=traits if whole else None, oddity=oddity)
