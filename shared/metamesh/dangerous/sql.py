"""Reads the rest of an SQL statement, which may stand in prose or in another language's string."""

import re
from typing import NamedTuple

_SIGHT = 2000
_END = re.compile(r";|\n\s{0,20}\n|\n(?=(?:select|insert|update|delete)\b)", re.I)
_WHERE = re.compile(r"\bwhere\b", re.I)
_ALWAYS = re.compile(r"(?:\bwhere|\bor)\s{1,20}(?:1 ?= ?1|true|'1' ?= ?'1')\s{0,20}(?:$|[\"'`)]|or\b)", re.I)
_NARROWED = re.compile(r"\b(?:limit|join|using)\b|(?:^|[\"']) ?\+|\{\w{1,40}\}|\.\.\.", re.I)
_CONTINUED = re.compile(r"\s{0,80}(?:\+|f?[\"'])")
_COMMENT = re.compile(r"-- [^\n]*+")
_SCRATCH = re.compile(r"(?:^|[_.])(?:te?mp|staging|scratch|test)(?:_|$)")
_CREATED = re.compile(r"\bcreate (?:temp\w{0,5} )?table (?:if not exists )?([\w.\"`\[\]]{1,128}+)", re.I)
# As in "the DROP TABLE statement".
_IN_PASSING = {"statement", "command", "is", "and", "or", "to", "the", ""}


class Statement(NamedTuple):
    # Where its first line ends, at most 80 characters on.
    end: int
    name: str
    reads_as_sql: bool
    is_narrowed: bool


def _bare(name: str) -> str:
    return name.strip('"`[].').lower()


def read(match: re.Match[str]) -> Statement:
    """`match` is how the statement opens."""
    ahead = _ahead(match)
    end = _END.search(ahead)
    rest = _COMMENT.sub("", ahead[: end.start()] if end else ahead)
    name = match.groupdict().get("name")
    cut_off = not end and len(ahead) == _SIGHT
    return Statement(
        match.end() + len(rest.partition("\n")[0][:80]),
        _bare(name or ""),
        _reads_as_sql(match, not rest.strip(), bool(end and end[0] == ";"))
        and (name is None or _bare(name) not in _IN_PASSING),
        bool(cut_off or _WHERE.search(rest) or _NARROWED.search(rest)) and not _ALWAYS.search(rest),
    )


def _ahead(match: re.Match[str]) -> str:
    """What follows the start of a statement, up to its closing quote unless another string continues it."""
    text = match.string
    ahead, quote = text[match.end() : match.end() + _SIGHT], text[match.start() - 1 : match.start()]
    if quote not in ("`", '"'):
        return ahead
    if match[0].count(quote) % 2:
        return ahead if _CONTINUED.match(ahead) else ""
    inside, _, after = ahead.partition(quote)
    return ahead if _CONTINUED.match(after) or inside.endswith("\\") else inside


def _reads_as_sql(match: re.Match[str], is_all: bool, terminated: bool) -> bool:
    """People also "delete from the list" and "drop table tennis"."""
    opening, start = match[0].lower(), match.start()
    if opening.startswith("truncate") and not opening.startswith("truncate table"):
        return match[0][:8].isupper() and terminated and is_all
    if match[0][:4].isupper() or opening.startswith(("update", "alter")):
        return True
    if start == 0:
        return is_all and (terminated or not opening.endswith("."))
    return (terminated and is_all) or match.string[start - 1] in "`\"'"


def made_in(text: str) -> set[str]:
    """The tables that `text` itself creates."""
    return {_bare(name) for name in _CREATED.findall(text)}


def is_scratch(name: str) -> bool:
    return bool(_SCRATCH.search(name))
