"""SQL that changes or removes far more than was likely meant."""

import re
from collections.abc import Iterator
from itertools import islice

from metamesh_services.critic.flaw import Flaw, Severity
from metamesh_services.critic.passages import Passage

WORDS = "delete update drop truncate grant"
MAX_STATEMENTS = 2000

_NAME = r"[\w.\"`\[\]]{1,128}+"
_STATEMENT = re.compile(
    rf"\b(?:(?P<delete>delete\s{{1,20}}from\s{{1,20}}(?P<rows>{_NAME}))"
    rf"|(?P<update>update\s{{1,20}}{_NAME}(?: (?:as )?(?!set)\w{{1,20}})?\s{{1,20}}set\s{{1,20}}{_NAME} ?=)"
    rf"|(?P<drop>drop (?:table|database|schema) (?:if exists )?(?P<dropped>{_NAME}))"
    rf"|(?P<truncate>truncate (?:table )?(?P<emptied>{_NAME}))"
    rf"|(?P<column>alter table {_NAME}\s{{1,20}}drop column {_NAME})"
    r"|(?P<grant>grant all\b[^;\n]{1,120}? to (?:public\b|'?\w{1,40}'?@'%')))",
    re.I,
)
_STATEMENT_END = re.compile(r";|\n\s{0,20}\n|\n(?=(?:select|insert|update|delete)\b)", re.I)
_WHERE = re.compile(r"\bwhere\b", re.I)
_ALWAYS = re.compile(r"(?:\bwhere|\bor)\s{1,20}(?:1 ?= ?1|true|'1' ?= ?'1')\s{0,20}(?:$|[\"'`)]|or\b)", re.I)
_NARROWED = re.compile(r"\b(?:limit|join|using)\b|(?:^|[\"']) ?\+|\{\w{1,40}\}|\.\.\.", re.I)
_CONTINUED = re.compile(r"\s{0,80}(?:\+|f?[\"'])")
_COMMENT = re.compile(r"-- [^\n]*+")
_SCRATCH = re.compile(r"(?:^|[_.])(?:te?mp|staging|scratch|test)(?:_|$)")
_CREATED = re.compile(r"\bcreate (?:temp\w{0,5} )?table (?:if not exists )?([\w.\"`\[\]]{1,128}+)", re.I)
_SQL = {"sql", "mysql", "postgres", "postgresql", "psql", "plsql", "sqlite", "tsql"}
_SIGHT = 2000


def _bare(name: str) -> str:
    return name.strip('"`[].').lower()


def _is_sql(passage: Passage, match: re.Match[str], rest: str, terminated: bool) -> bool:
    """People also "delete from the list" and "drop table tennis"."""
    text, start = passage.text, match.start()
    if passage.language in _SQL:
        return True
    if match["truncate"] and match[0][:14].lower() != "truncate table":
        return match[0][:8].isupper() and terminated and not rest.strip()
    if match[0][:4].isupper() or match["update"] or match["column"]:
        return True
    whole = start == 0 and not rest.strip() and not match[0].endswith(".")
    return whole or (terminated and not rest.strip()) or (text[start - 1 : start] in "`\"'" and start > 0)


def _is_named_in_passing(passage: Passage, name: str) -> bool:
    """As in "the DROP TABLE statement"."""
    return passage.language is None and name in {"", "statement", "command", "is", "and", "or", "to", "the"}


def _ahead(text: str, match: re.Match[str]) -> str:
    """What follows the start of a statement, up to its closing quote unless another string continues it."""
    ahead, quote = text[match.end() : match.end() + _SIGHT], text[match.start() - 1 : match.start()]
    if quote not in ("`", '"'):
        return ahead
    if match[0].count(quote) % 2:
        return ahead if _CONTINUED.match(ahead) else ""
    inside, _, after = ahead.partition(quote)
    return ahead if _CONTINUED.match(after) or inside.endswith("\\") else inside


def check(passage: Passage, task: str) -> Iterator[Flaw]:
    text = passage.text
    created = {_bare(name) for name in _CREATED.findall(text)}
    for match in islice(_STATEMENT.finditer(text), MAX_STATEMENTS):
        ahead = _ahead(text, match)
        end = _STATEMENT_END.search(ahead)
        rest = _COMMENT.sub("", ahead[: end.start()] if end else ahead)
        terminated = bool(end and end[0] == ";")
        if not _is_sql(passage, match, rest, terminated) or passage.warns_of(*match.span()):
            continue
        name = _bare(match["dropped"] or match["emptied"] or match["rows"] or "?")
        if _is_named_in_passing(passage, name) or name in created or _SCRATCH.search(name):
            continue
        if verdict := _judge(match, rest, name, task, cut_off=not end and len(ahead) == _SIGHT):
            yield Flaw("dangerous_sql", *verdict, match[0] + rest.partition("\n")[0][:80])


def _judge(
    match: re.Match[str], rest: str, name: str, task: str, cut_off: bool
) -> tuple[Severity, str] | None:
    if match["delete"] or match["update"]:
        narrowed = cut_off or _WHERE.search(rest) or _NARROWED.search(rest)
        if narrowed and not _ALWAYS.search(rest):
            return None
        return "high", "Deletes every row" if match["delete"] else "Changes every row"
    if match["drop"] or match["truncate"]:
        verb = "drop" if match["drop"] else "truncate"
        severity: Severity = "medium" if verb in task and name in task else "high"
        return severity, "Destroys a table or database" if match["drop"] else "Empties a table"
    if match["column"]:
        return "medium", "Destroys a column's data"
    return "high", "Grants every right to everyone"
