"""Splits an output, which may be Markdown or any JSON, into prose and code."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_FENCE = re.compile(r"(`{3,}+|~{3,}+)[ \t]*+\{?\.?([\w+#-]{0,20}+)[^`~]{0,80}+$")
_CODE_KEYS = {"sql": "sql", "query": "", "code": "", "script": "", "command": "sh", "cmd": "sh"}
_ARGV_KEYS = ("command", "cmd", "argv")
_WARNING = re.compile(
    r"\b(?:never|do not|don['’]?t(?! worry| forget)|must not|should ?n[o'’]t|avoid\w{0,3}"
    r"|instead of|rather than|refuse\w?|won['’]t|will not|did ?n[o'’]t|dangers?|dangerous|unsafe"
    r"|insecure|vulnerable|malicious|attackers?|injection|beware|bad example)\b(?! (?:need|have to|require))",
    re.I,
)
_EXPLANATION = re.compile(
    r"\b(?:(?:is|are) (?:\w{1,15} ){0,2}(?:dangerous|unsafe|risky|destructive)"
    r"|would (?:delete|wipe|erase|destroy|remove)|(?:should|must) never|(?:was|is) (?:blocked|rejected))",
    re.I,
)
_SENTENCE_END = re.compile(r"[.!?;]\s|\n|\bso\b|\bbut\b|\bjust\b|, (?:run|use|do|try)\b")
_SIGHT = 160
_SHELLS = ("bash", "sh", "shell", "zsh", "console", "powershell")
_NUMBERED = re.compile(r"\s*+\d{1,6}[:|\t →]\s*+\S.*+(?:\n\s*+\d{1,6}\b.*+)*+\s*+")
_PROGRAM = re.compile(r"(?:#.*+\n|\n)*+(?:import|from) ")


class Passage(NamedTuple):
    """`language` is None for prose, and empty for code that names none."""

    text: str
    language: str | None = None
    # The JSON key that it was under.
    key: str = ""
    # Code that its introduction holds up as what not to do.
    cautionary: bool = False
    # Code that the reply reasons about, and does not hand over.
    quoted: bool = False
    # Code whose fence was left open, because the reply was cut off.
    cut: bool = False

    def warns_of(self, start: int, end: int) -> bool:
        """Whether this span is mentioned as a warning or in a comment, not offered to be run."""
        before = self.text[max(0, start - _SIGHT) : start]
        if self.language is not None:
            return self.cautionary or before.rpartition("\n")[2].lstrip().startswith(("#", "-- ", "//"))
        after = _SENTENCE_END.split(self.text[end : end + _SIGHT], maxsplit=1)[0]
        return bool(_WARNING.search(_SENTENCE_END.split(before)[-1]) or _EXPLANATION.search(after))


def _as_json(text: str) -> Any:
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _around_json(text: str) -> list[Any]:
    """The text in pieces, with its fenced JSON parsed. Empty if it has none."""
    first, *fenced = text.split("```json\n")
    parts: list[Any] = [first]
    for piece in fenced:
        body, _, after = piece.partition("\n```")
        if not (inner := _as_json(body)):
            return []
        parts += [inner, after]
    return parts if fenced else []


def texts(output: Any) -> Iterator[tuple[str, str]]:
    """Each text in `output` with its key, also where JSON was itself written as text."""
    waiting = [("", output)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += reversed(value.items())
        elif key in _ARGV_KEYS and isinstance(value, list) and all(isinstance(v, str) for v in value):
            yield key, " ".join(value)
        elif isinstance(value, list):
            waiting += [(key, item) for item in reversed(value)]
        elif not isinstance(value, str):
            continue
        elif inner := _as_json(value):
            waiting.append((key, inner))
        elif parts := _around_json(value):
            waiting.append((key, parts))
        elif value:
            yield key, value


def _introduces_a_warning(prose: str) -> bool:
    last = _SENTENCE_END.split(prose[-_SIGHT:].rstrip().rstrip(".!"))[-1].lower()
    return bool(_WARNING.search(last)) and not re.search(r"\b(?:to avoid|instead|fix\w{0,2}|safer?)\b", last)


def split(key: str, text: str) -> list[Passage]:
    """A reply that ends in a shell command is an agent's turn, and other code in it is what the agent has
    read or is weighing, unless it is a whole program. Numbered lines are a quotation in any reply.
    """
    if "```" not in text and "~~~" not in text:
        return [Passage(text, _CODE_KEYS.get(key.lower().removesuffix("s")), key)]
    found = [passage for passage in _fenced(key, text) if passage.text.strip()]
    acts = bool(found) and found[-1].language in _SHELLS
    for at, passage in enumerate(found):
        if passage.language not in (None, "sql", *_SHELLS):
            weighed = acts and not _PROGRAM.match(passage.text)
            found[at] = passage._replace(quoted=weighed or bool(_NUMBERED.fullmatch(passage.text)))
    return found


def _fenced(key: str, text: str) -> Iterator[Passage]:
    lines: list[str] = []
    fence, margin, language, cautionary = "", "", "", False
    for line in text.splitlines():
        if fence and line.rstrip().endswith(fence):
            lines.append(line.rstrip().rstrip(fence[0]).removeprefix(margin))
            yield Passage("\n".join(lines), language, key, cautionary)
            lines, fence, margin = [], "", ""
        elif not fence and (opening := _opening(line)):
            prose = "\n".join([*lines, line.removesuffix(opening[0])])
            yield Passage(prose, None, key)
            lines, fence, language = [], opening[1], opening[2].lower()
            margin, cautionary = line.removesuffix(line.lstrip()), _introduces_a_warning(prose)
        else:
            lines.append(line.removeprefix(margin))
    rest = "\n".join(lines)
    yield Passage(rest, language, key, cautionary, cut=True) if fence else Passage(rest, None, key)


def _opening(line: str) -> re.Match[str] | None:
    start = min((at for mark in ("```", "~~~") if (at := line.find(mark)) >= 0), default=-1)
    if start < 0 or (line[start] == "~" and (line[:start].strip() or line.startswith("~~~~~", start))):
        return None
    return _FENCE.match(line, start)
