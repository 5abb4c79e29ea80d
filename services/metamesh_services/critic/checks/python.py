"""Picks the Python out of an output, and weighs what ruff says of it."""

import re
import sys
import textwrap
import typing
from collections.abc import Iterator, Sequence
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
# Such as `return` outside a function, which is right in an excerpt or a notebook.
_OUT_OF_PLACE = ("F701", "F702", "F704", "F706", "PLE0117", "PLE0704", "PLE1142")
# Some modules have names that are as likely to be a variable's.
_MODULES = sys.stdlib_module_names - {"array", "code", "queue", "string", "token", "numbers", "signal"}
_UNPARSED = "Python that does not parse"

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
    r"(?<!\w)\.\.\.|…|<[\w -]{1,40}>|\{\{|[,(\[{]\s*+\Z"
    r"|^\s{0,40}(?:[!%$+-]|@@|In \[|pip |python3? |Traceback)",
    re.M,
)
# How code that stands by itself opens, after any comments: with a definition, or else with a statement.
_OPENING = re.compile(
    r"(?:#.*+\n|\s*\n)*+(?:(?P<defines>(?:import|from|def|async def|class) |@\w|\"{3})"
    r"|(?:for|while|if|with) |try\b|[A-Za-z_][\w.]*+(?:\(|(?:, \w++)*+ ?= ?))"
)
# A signature alone, or a comment in place of a body.
_SKETCH = re.compile(r":[ \t]*+(?:#.{0,200}+)?\n\s*+(?:#|\Z)")
_DEFINED = re.compile(r"^(?:def|class) (\w++)", re.M)
_NAME = re.compile(r"[A-Za-z_]\w*+")


class Block(NamedTuple):
    code: str
    # It was fenced as Python. Anything else that does not parse is simply not Python.
    declared: bool = False
    # It is meant to run as it stands, and is no excerpt of a larger file.
    whole: bool = False
    quoted: bool = False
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


def blocks(passages: Sequence[Passage]) -> list[Block]:
    found, room = [], MAX_CHARACTERS
    is_only = sum(passage.language in _LANGUAGES for passage in passages) == 1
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
            opens = None if passage.cut or _FRAGMENT.search(code) else _OPENING.match(code)
            whole = bool(opens and (is_only or opens["defines"]))
            code = _without_prompts(textwrap.dedent(code)) + "\n"
            found.append(Block(code, declared, whole, passage.quoted))
        elif not code and "(" in passage.text:
            found += [Block(_with_import(c), quoted=passage.quoted, lone=True) for c in _lone_calls(passage)]
        if len(found) >= MAX_BLOCKS:
            break
    return found[:MAX_BLOCKS]


def _is_slip(name: str, code: str, task: str) -> bool:
    """Whether an undefined name is a missing import or a typo. Any other may be from an earlier turn."""
    if name in _MODULES and f"{name}." in code:
        stands_alone = "import " in code or ("def " in code and "(self" not in code)
        return stands_alone and not (f"import {name}" in task or f"{name}." in task)
    # `items` beside `item` is another variable, and so is a name that is used more than once.
    others = {n for n in _NAME.findall(code[:5000]) if name.lower() not in n.lower() and n not in name}
    return code.count(name) == 1 and name not in task and bool(get_close_matches(name[:40], others, 1, 0.88))


def _severity(diagnostic: Diagnostic, line: str, block: Block) -> Severity | None:
    if not diagnostic.code:
        sketched = "indented block" in diagnostic.message and _SKETCH.search(block.code)
        unfinished = sketched or diagnostic.message.startswith("Expected `except`")
        return "high" if block.declared and block.whole and not unfinished else None
    if diagnostic.code in _OUT_OF_PLACE:
        in_function = line[:1].isspace() and "def " in block.code
        return "high" if diagnostic.code == "PLE1142" and in_function else "low"
    if diagnostic.code in ("S602", "S605") and "seems safe" in diagnostic.message:
        return "low"
    if diagnostic.code in ("B015", "B018") and not line[:1].isspace():
        return None
    return next(SEVERITY[diagnostic.code[:n]] for n in range(8, 1, -1) if diagnostic.code[:n] in SEVERITY)


def flaws(found: Sequence[Block], diagnostics: Sequence[Sequence[Diagnostic]], task: str) -> Iterator[Flaw]:
    """Only what the reply hands over can be `high`: not a quotation, a draft, or a line of the task's."""
    names = [set(_NAME.findall(block.code)) if len(found) > 1 else set() for block in found]
    defined = [set(_DEFINED.findall(block.code)) for block in found]
    for number, (block, reported) in enumerate(zip(found, diagnostics, strict=True)):
        lines = block.code.rstrip().split("\n")
        known = {MASK.strip("[]"), *typing.__all__}.union(*names[:number], *names[number + 1 :])
        missing = {each: each.message.split("`")[1] for each in reported if each.code == "F821"}
        # With any other name undefined, the block leans on code that is not shown.
        slipped = all(name in known or _is_slip(name, block.code, task) for name in missing.values())
        is_draft = defined[number] and any(defined[number] <= later for later in defined[number + 1 :])
        for each in reported if reported and reported[0].code else reported[:1]:
            is_bug, line = each.code[:1] != "S", lines[min(each.line, len(lines)) - 1]
            in_excerpt = is_bug and not block.whole
            severity = _severity(each, line, block)
            if not severity or missing.get(each) in known or (in_excerpt and (block.lone or block.quoted)):
                continue
            borrowed = block.quoted or is_draft or (line.strip() or "\0") in task
            if severity == "high" and (borrowed or in_excerpt or (each in missing and not slipped)):
                severity = "low" if in_excerpt and each in missing else "medium"
            title = f"Python, {each.name.replace('-', ' ')} ({each.code})" if each.code else _UNPARSED
            detail = each.message if block.lone else f"line {each.line}, {each.message}"
            yield Flaw("python_bug" if is_bug else "python_security", severity, title, detail, line)
