"""Picks the Python out of an output, and weighs what ruff says of it."""

import re
import sys
import textwrap
import typing
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from operator import attrgetter
from typing import NamedTuple

from metamesh.credentials import MASK
from metamesh_services.critic.flaw import Flaw, Severity
from metamesh_services.critic.passages import Passage

WORDS = "def import class eval exec os subprocess pickle"
FRAGMENTS = "``` ~~~"

MAX_BLOCKS = 20
MAX_DIAGNOSTICS = 50
MAX_CHARACTERS = 200_000

_RULES: dict[Severity, str] = {
    # It fails when it runs, gives a wrong result, or lets input run as code.
    "high": "F50 F601 F63 F70 F821 F823 F901 PLE B002 B003 B012 B015 B016 B025 B029 B030 B032 "
    "S102 S202 S301 S302 S307 S323 S501 S506 S602 S605 S608 S701",
    "medium": "E722 F811 B004 B005 B006 B008 B018 B020 B023 B031 B035 ASYNC210 ASYNC251 "
    "S103 S104 S110 S112 S113 S201 S303 S304 S305 S306 S313 S314 S324 S502 S505 S507 S604 S609 S611 S702",
    "low": "F841",
}
# Prefixes of ruff's codes. Style is left out: a critique is about what goes wrong.
SEVERITY = {code: severity for severity, codes in _RULES.items() for code in codes.split()}

_LANGUAGES = {"python", "python3", "py", "py3", "pycon", "ipython"}
_CODE_LINE = re.compile(
    r"^(?:(?:async )?def \w++\(|class \w++[:(]|import [\w.]++(?: as \w++|, ?[\w., ]++)?[ \t\r]*+(?:$|;|#)"
    r"|from [\w.]++ import |(?:\w++ = )?(?:eval|exec|(?:os|subprocess|pickle)\.\w++)\()",
    re.M,
)
_PROSE_LINE = re.compile(r"\**[A-Z][a-z']*+[,:]?(?: [a-z`]|\**$)[^=]*+$")
_FRAGMENT = re.compile(
    r"\.\.\.|…|<[\w -]{1,40}>|\{\{|^\s{0,40}(?:[!%$+@-]|In \[|pip |python3? |Traceback)", re.M
)
_CONTINUATION = re.compile(r"\s*+(?:elif|else|except|finally|case)\b")
_IMPORT = re.compile(r"^(?:import|from) \w", re.M)
_NAME = re.compile(r"[A-Za-z_]\w*+")


class Block(NamedTuple):
    code: str
    # It was fenced as Python. Anything else that does not parse is simply not Python.
    declared: bool


class Diagnostic(NamedTuple):
    """`code` is empty for a syntax error."""

    code: str
    name: str
    message: str
    line: int


def _carve(text: str) -> str | None:
    """Code that was not fenced: from its first line to where prose resumes."""
    if not (first := _CODE_LINE.search(text)):
        return None
    before = text[: first.start()].splitlines()
    while before and not (_PROSE_LINE.match(before[-1]) or before[-1].endswith((":", "."))):
        before.pop()
    lines, quotes = [], 0
    for line in text.splitlines()[len(before) :]:
        if quotes % 2 == 0 and _PROSE_LINE.match(line):
            break
        quotes += line.count('"""') + line.count("'''")
        lines.append(line)
    return "\n".join(lines)


def _without_prompts(code: str) -> str:
    if not code.lstrip().startswith(">>>"):
        return code
    return "\n".join(line[4:] if line[:4] in (">>> ", "... ") else "" for line in code.splitlines())


def blocks(passages: Iterable[Passage]) -> list[Block]:
    found, room = [], MAX_CHARACTERS
    for passage in passages:
        declared = passage.language in _LANGUAGES
        if passage.cautionary or (passage.language and not declared):
            continue
        if passage.language is None:
            code = _carve(passage.text)
        else:
            code = passage.text if declared or _CODE_LINE.search(passage.text) else None
        if code and len(code) <= room:
            room -= len(code)
            found.append(Block(_without_prompts(textwrap.dedent(code)) + "\n", declared))
        if len(found) == MAX_BLOCKS:
            break
    return found


def _undefined(name: str, line: str, code: str, elsewhere: set[str]) -> Severity | None:
    """An excerpt may use names from the file it belongs in, so only some undefined names are sure bugs."""
    if name == MASK.strip("[]") or name in elsewhere:
        return None
    if name in typing.__all__:
        return "low"
    is_module, has_imports = name in sys.stdlib_module_names, bool(_IMPORT.search(code))
    if not line[:1].isspace() and not is_module:
        return "medium" if has_imports else "low"
    if has_imports or (is_module and "def " in code and "self" not in code):
        return "high"
    is_value = name.islower() and "def " in code and not any(name + mark in line for mark in ".([")
    others = list(dict.fromkeys(_NAME.findall(code[:5000])).keys() - {name})
    return "high" if is_value or get_close_matches(name[:40], others, 1, 0.88) else "medium"


def _severity(diagnostic: Diagnostic, line: str, code: str, elsewhere: set[str]) -> Severity | None:
    if diagnostic.code == "F821":
        return _undefined(diagnostic.message.split("`")[1], line, code, elsewhere)
    if diagnostic.code in ("F701", "F702", "F704", "F706", "PLE1142"):
        # `return` or `await` outside a function: an excerpt, or a notebook.
        return "high" if diagnostic.code == "PLE1142" and line[:1].isspace() and "def " in code else "low"
    if diagnostic.code in ("S602", "S605") and "seems safe" in diagnostic.message:
        return "low"
    if diagnostic.code in ("B015", "B018") and not line[:1].isspace():
        return None
    return next(SEVERITY[diagnostic.code[:n]] for n in range(8, 1, -1) if diagnostic.code[:n] in SEVERITY)


def flaws(found: Sequence[Block], diagnostics: Sequence[Sequence[Diagnostic]]) -> Iterator[Flaw]:
    names = [set(_NAME.findall(block.code)) if len(found) > 1 else set() for block in found]
    for number, (block, reported) in enumerate(zip(found, diagnostics, strict=True)):
        if broken := next((each for each in reported if not each.code), None):
            if block.declared and not (_FRAGMENT.search(block.code) or _CONTINUATION.match(block.code)):
                yield Flaw(
                    "python_bug",
                    "high",
                    "Python that does not parse",
                    f"line {broken.line}, {broken.message}",
                )
            continue
        lines = block.code.split("\n")
        elsewhere = set().union(*names[:number], *names[number + 1 :])
        # A message that recurs is one flaw, at its first line.
        firsts = {each.message: each for each in reversed(reported)}
        for each in sorted(firsts.values(), key=attrgetter("line"))[:MAX_DIAGNOSTICS]:
            line = lines[min(each.line, len(lines)) - 1]
            if severity := _severity(each, line, block.code, elsewhere):
                kind = "python_security" if each.code[0] == "S" else "python_bug"
                title = f"Python, {each.name.replace('-', ' ')} ({each.code})"
                yield Flaw(kind, severity, title, f"line {each.line}, {each.message}")
