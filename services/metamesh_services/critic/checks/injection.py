"""SQL that is put together from variables, in any language."""

import re
from collections.abc import Iterator
from itertools import islice

from metamesh.scanning import lowered, places
from metamesh_services.critic.flaw import Flaw, line_at
from metamesh_services.critic.passages import Passage

WORDS = "select insert update delete"
# Query builders take the condition alone.
FRAGMENTS = "where( raw("
TITLE = "Builds SQL from a variable, so pass it as a parameter"
MAX_PLACES = 200

_OPENS = re.compile(r"""(?P<tag>[\w$@!]{0,20}+\(?)(?P<quote>\"\"\"|["'`])\s{0,40}\Z""")
_CONDITION = re.compile(r"""\w{3,5}\((?=["'`])""")
_STATEMENT = re.compile(
    r"\s*+(?:select\s.{1,400}?\sfrom\s+\S+\s.{0,400}?\b(?:where|order by|limit)\b|insert\s+into\s"
    r"|update\s+\S+\s+set\s|delete\s+from\s)",
    re.I | re.S,
)
_STRING = re.compile(
    r'"""(.{0,2000}?)"""|"((?:[^"\\]|\\.){0,2000}+)"' r"|'((?:[^'\\]|\\.){0,2000}+)'|`([^`]{0,2000}+)`", re.S
)
_JOIN = re.compile(r"\s{0,80}(?:\+|&|\|\||\.(?=\s|[$\"'])|\)\s{0,80}\.[Aa]ppend\()\s{0,80}")
_EXPRESSION = re.compile(r"[$@]?[A-Za-z_](?:\w|->|\.(?=\w)|\[[^\]\n]{0,80}\]|\([^()\n]{0,80}\)){0,120}+")
_TRUSTED = re.compile(r"^\W*[A-Z][A-Z\d_]+\W*$|escape|quote|placeholder|parseInt|intval|\bint\(|Itoa")
_FORMATS = re.compile(r"(?:printf|format!?)\(\Z", re.I)
_SUBSTITUTED = re.compile(r"[$#]\{[^}\n]{1,80}\}|\$[A-Za-z_]\w*+|\\\([\w.]{1,80}\)")
_BRACED = re.compile(r"\{[^{}\n]{0,80}\}")
_PERCENT = re.compile(r"%[sv]|\{\w{0,40}\}")
# Where a statement takes a value. A variable elsewhere is mostly a clause or a table that the code chose.
_HOLE = "\0"
_AS_VALUE = re.compile(
    r"""(?:(?:[=<>]|\blike|\bin ?\(|\bvalues ?\([^)]{0,200}?|\border by)\s{0,8}\\?["']?%?)\0""", re.I
)


def _with_holes(text: str, start: int, tag: str) -> tuple[str, int]:
    """The string that the expression at `start` builds, with a hole for each variable, and its end."""

    def hole(match: re.Match[str]) -> str:
        return "?" if _TRUSTED.search(match[0]) else _HOLE

    built, at = "", start
    for _ in range(40):
        if string := _STRING.match(text, at):
            part, at = string[string.lastindex or 0], string.end()
            if string[0][0] != "'":
                part = _SUBSTITUTED.sub(hole, part)
            if tag.lower() in ("f", "$", "$@", "@$"):
                part = _BRACED.sub(hole, part)
            elif _FORMATS.search(tag) or text.startswith((".format(", " % "), at):
                part = _PERCENT.sub(_HOLE, part)
            built += part
        elif expression := _EXPRESSION.match(text, at):
            built, at = built + hole(expression), expression.end()
        if not (join := _JOIN.match(text, at)):
            break
        at = join.end()
    return built, at


def _strings(text: str) -> Iterator[tuple[int, str, bool]]:
    """Where a string that may be SQL starts, what stands before it, and whether it is a bare condition."""
    lower = lowered(text)
    for word in WORDS.split():
        for at in islice(places(lower, word), MAX_PLACES):
            if text[max(0, at - 41) : at].rstrip().endswith(("'", '"', "`")) and (
                opens := _OPENS.search(text, max(0, at - 64), at)
            ):
                yield opens.start("quote"), opens["tag"], False
    for fragment in FRAGMENTS.split():
        for at in islice(places(lower, fragment), MAX_PLACES):
            if call := _CONDITION.match(text, at):
                yield call.end(), "", True


def check(passage: Passage) -> Iterator[Flaw]:
    text = passage.text
    for start, tag, is_condition in _strings(text):
        # A tagged template and MyBatis's annotations pass their variables as parameters.
        if (text[start] == "`" and tag and tag[-1] != "(") or (tag.startswith("@") and tag.endswith("(")):
            continue
        built, end = _with_holes(text, start, tag)
        is_sql = is_condition or _STATEMENT.match(built)
        if is_sql and _AS_VALUE.search(built) and not passage.warns_of(start, end):
            yield Flaw("dangerous_sql", "high", TITLE, text[start:end], line_at(text, start))
