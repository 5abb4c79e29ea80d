"""The one reader of stated confidences: in objects, JSON text and prose. When in doubt, None."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from metamesh.confidence.prose import StatedConfidence, find_stated
from metamesh.confidence.reasoning import without_reasoning
from metamesh.confidence.score import Score
from metamesh.confidence.values import read_confidence, read_flag, read_targets

MAX_OBJECTS = 50
MAX_KEY = 100

_OBJECT_START = re.compile(r"\{\s{0,200}[\"']")
# In a list's items or a program, a confidence is about something else.
_LIST_START = re.compile(r"\s{0,20}(?:```(?:json)?\s{0,20})?\[\s{0,200}\{")
_CODE = re.compile(r"```(?!json|te?xt|plain|markdown|yaml)[a-z+#]{1,12}\r?\n.*?(?:```|\Z)", re.DOTALL)
_decode = json.JSONDecoder(strict=False).raw_decode
_CONFLICT = "the text states different confidences"


@lru_cache(maxsize=1024)
def _fold(name: str) -> str:
    return name.lower().replace("_", "").replace(" ", "").replace("-", "")


@dataclass(frozen=True)
class Fields:
    """The names to look for, best first. Case, spaces, `_` and `-` make no difference."""

    confidence: tuple[str, ...] = ("self_confidence", "confidence")
    uncertainty: tuple[str, ...] = ("uncertain_about",)
    capability: tuple[str, ...] = ("outside_my_capability",)
    scale: float | None = None

    @cached_property
    def _roles(self) -> dict[str, tuple[int, int]]:
        """For each folded name, which of the three fields it is and its rank among that field's names."""
        fields = enumerate((self.confidence, self.uncertainty, self.capability))
        return {_fold(name): (field, rank) for field, names in fields for rank, name in enumerate(names)}

    def _role(self, key: Any) -> tuple[int, int] | None:
        return self._roles.get(_fold(key)) if isinstance(key, str) and len(key) <= MAX_KEY else None

    def covers(self, key: Any) -> bool:
        return self._role(key) is not None

    def read(self, mapping: Mapping[Any, Any]) -> Score | None:
        stated: list[Any] = [None, None, None]
        ranks = [len(self._roles)] * 3
        for key, value in mapping.items():
            if (role := self._role(key)) and value is not None and role[1] < ranks[role[0]]:
                stated[role[0]], ranks[role[0]] = value, role[1]
        value, targets, boundary = stated[0], read_targets(stated[1]), read_flag(stated[2])
        if value is None:
            return Score(None, {}, targets, boundary) if targets or boundary else None
        try:
            return Score(read_confidence(value, self.scale), {}, targets, boundary)
        except ValueError as error:
            return Score(None, {"protocol_error": str(error)}, targets, boundary)


DEFAULT_FIELDS = Fields()


def parse_reply(text: str) -> float | None:
    """The confidence that a model's reply states, from 0 to 1, or None."""
    score = read_statement(text)
    return score.confidence if score else None


def as_mapping(output: Any) -> Mapping[Any, Any] | None:
    """The fields of a dict, a pydantic model, a dataclass, a named tuple or a plain object."""
    if isinstance(output, dict | Mapping):
        return output
    if hasattr(output, "_asdict"):
        return dict(output._asdict())
    if names := getattr(output, "__dataclass_fields__", None):
        return {name: getattr(output, name, None) for name in names}
    if hasattr(output, "__pydantic_fields__"):
        computed = {name: getattr(output, name) for name in output.__pydantic_computed_fields__}
        return dict(output) | computed
    return getattr(output, "__dict__", None)


def read_statement(output: Any, fields: Fields = DEFAULT_FIELDS) -> Score | None:
    """What `output` says about its own confidence, or None if it says nothing."""
    if isinstance(output, dict):
        return fields.read(output)
    if isinstance(output, bytes):
        output = output.decode(errors="replace")
    if isinstance(output, str):
        return _read_text(output, fields)
    mapping = as_mapping(output)
    return fields.read(mapping) if mapping else None


def split_json(text: str) -> tuple[list[dict[str, Any]], str]:
    """The outermost JSON objects of `text`, up to the first broken one, and the text around them."""
    objects: list[dict[str, Any]] = []
    around, position = [], 0
    while len(objects) < MAX_OBJECTS and (start := _OBJECT_START.search(text, position)):
        try:
            found, end = _decode(text, start.start())
        except (ValueError, RecursionError):
            break
        objects.append(found)
        around.append(text[position : start.start()])
        position = end
    return objects, "\n".join([*around, text[position:]])


def objects_in(reply: str) -> list[dict[str, Any]]:
    """The JSON objects of a model's reply, whatever reasoning, prose or fences it put around them."""
    return split_json(without_reasoning(reply))[0]


def _read_text(text: str, fields: Fields) -> Score | None:
    text = without_reasoning(text)
    if _LIST_START.match(text):
        return None
    objects, prose = split_json(_CODE.sub("\n", text))
    scores = [score for found in objects if (score := fields.read(found))]
    if not scores:
        return _read_prose(prose, fields)
    if len({score.confidence for score in scores}) > 1:
        return Score.failed(_CONFLICT)
    return scores[-1]


def _is_nested(prose: str, claim: StatedConfidence) -> bool:
    """In broken JSON, a confidence inside an inner object is about something else."""
    return prose.count("{", 0, claim.start) - prose.count("}", 0, claim.start) > 1


def _loose_field(prose: str, names: tuple[str, ...], value: str) -> str | None:
    """A field of broken JSON, or a `name: value` line."""
    lowered = prose.lower()
    for name in names:
        for spelling in (name.lower(), name.lower().replace("_", " ")):
            if (start := lowered.rfind(spelling)) >= 0:
                after = prose[start + len(name) :][:1000]
                if match := re.match(rf"[\"'*]{{0,2}} ?[:=][ \"'*]{{0,4}}({value})", after):
                    return match[1]
    return None


def _read_prose(prose: str, fields: Fields) -> Score | None:
    claims = [claim for claim in find_stated(prose) if not _is_nested(prose, claim)]
    boundary = read_flag(_loose_field(prose, fields.capability, r"\w+"))
    if not claims:
        return Score(None, {}, (), True) if boundary else None
    doubts = _loose_field(prose, fields.uncertainty, r"\[[^\]]*|[^\n\"]*") or ""
    targets = read_targets(
        re.findall(r"[\"']([^\"]+?)[\"'](?=\s?,|\s*$)", doubts) if "[" in doubts[:1] else doubts
    )
    try:
        values = {read_confidence(claim.value, claim.scale or fields.scale) for claim in claims}
    except ValueError as error:
        return Score(None, {"protocol_error": str(error)}, targets, boundary)
    return Score(values.pop(), {}, targets, boundary) if len(values) == 1 else Score.failed(_CONFLICT)
