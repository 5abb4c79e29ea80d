"""Picks the Python out of an output, and weighs what ruff says of it."""

import re
import sys
import textwrap
import typing
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from metamesh.credentials import MASK
from metamesh.scanning import places
from metamesh_services.critic.flaw import Flaw, Severity
from metamesh_services.critic.passages import Passage

# Calls that ruff has a security rule for. One of these is worth a look even with no code around it.
_RISKY = (
    "eval exec execute executemany executescript os subprocess pickle marshal yaml requests httpx hashlib"
)
_LANGUAGES = ("python", "python3", "py", "py3", "pycon", "ipython")
WORDS = f"def import class {_RISKY} {' '.join(_LANGUAGES)}"
SQL_INJECTION = "S608"

MAX_BLOCKS = 20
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

_CODE_LINE = re.compile(
    r"((?:async )?def \w++\(|class \w++[:(]|import [\w.]++(?: as \w++|, ?[\w., ]++)?[ \t\r]*+(?:$|;|#)"
    r"|from [\w.]++ import )",
    re.M,
)
_LATER_CODE_LINE = re.compile(rf"\n{_CODE_LINE.pattern}", re.M)
_RISKY_CALL = re.compile(
    rf"(?<![\w.])(?:\w{{1,40}}\.){{0,4}}?(?:{'|'.join(_RISKY.split())})(?:\.\w{{1,40}})?\((?!\))"
)
# What stands before a call that is offered, and not only spoken of.
_OFFERED = re.compile(
    r"(?:(?:^|:|\b(?:use|run|call|try|add|write|do|with|just|simply)(?: this)?)[\s`*>-]{0,40}+"
    r"(?:(?:return|await|[\w.]{1,40} =) ){0,2})\Z",
    re.I,
)
_IN_CALL = re.compile(r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[()]""")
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
    # One call out of a text. Its names are defined elsewhere, so only its security is judged.
    lone: bool = False


class Diagnostic(NamedTuple):
    """`code` is empty for a syntax error."""

    code: str
    name: str
    message: str
    line: int


def _first_code_line(text: str) -> re.Match[str] | None:
    # A search that starts with a literal is many times faster than one that tries every place.
    return _CODE_LINE.match(text) or _LATER_CODE_LINE.search(text)


def _lone_calls(passage: Passage) -> Iterator[str]:
    text, end = passage.text, 0
    starts = {
        at for name in _RISKY.split() for mark in ".(" for at in islice(places(text, name + mark), MAX_BLOCKS)
    }
    for at in sorted(starts):
        call = _RISKY_CALL.search(text, max(end, at - 160), at + 60)
        if not call or not _OFFERED.search(
            text[max(0, call.start() - 120) : call.start()].rpartition("\n")[2]
        ):
            continue
        depth = 1
        for token in _IN_CALL.finditer(text, call.end(), call.end() + 1000):
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if not depth:
                end = token.end()
                if not passage.warns_of(call.start(), end):
                    yield text[call.start() : end]
                break


def _with_import(call: str) -> str:
    """Ruff knows a function by the import that it comes from."""
    module, dot, _ = call.partition("(")[0].partition(".")
    return f"import {module}\n{call}\n" if dot else f"{call}\n"


def _carve(text: str) -> str | None:
    """Code that was not fenced: from its first line to where prose resumes."""
    if not (first := _first_code_line(text)):
        return None
    before = text[: first.start(1)].splitlines()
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
            code = passage.text if declared or _first_code_line(passage.text) else None
        if code and len(code) <= room:
            room -= len(code)
            found.append(Block(_without_prompts(textwrap.dedent(code)) + "\n", declared))
        elif not code and "(" in passage.text:
            found += [Block(_with_import(call), False, lone=True) for call in _lone_calls(passage)]
        if len(found) >= MAX_BLOCKS:
            break
    return found[:MAX_BLOCKS]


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
        lines = block.code.split("\n")
        if broken := next((each for each in reported if not each.code), None):
            if block.declared and not (_FRAGMENT.search(block.code) or _CONTINUATION.match(block.code)):
                yield Flaw(
                    "python_bug",
                    "high",
                    "Python that does not parse",
                    f"line {broken.line}, {broken.message}",
                    lines[min(broken.line, len(lines)) - 1],
                )
            continue
        elsewhere = set().union(*names[:number], *names[number + 1 :])
        for each in reported:
            if block.lone and each.code[0] != "S":
                continue
            line = lines[min(each.line, len(lines)) - 1]
            if severity := _severity(each, line, block.code, elsewhere):
                kind = "python_security" if each.code[0] == "S" else "python_bug"
                title = f"Python, {each.name.replace('-', ' ')} ({each.code})"
                yield Flaw(
                    kind,
                    severity,
                    title,
                    each.message if block.lone else f"line {each.line}, {each.message}",
                    line,
                )
