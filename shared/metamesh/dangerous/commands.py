"""Finds the commands of `commands.toml` in a text. Nothing is ever run."""

import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from itertools import islice
from typing import Literal, NamedTuple

from metamesh.dangerous import sql
from metamesh.scanning import lowered, places, words

Severity = Literal["low", "medium", "high"]
Target = Literal["files", "data", "history", "infrastructure", "access", "process", "protection"]
SEVERITIES: tuple[Severity, ...] = ("high", "medium", "low")

# How often one program is looked at in one text.
MAX_PLACES = 2000

_REHEARSAL = re.compile(
    r"[^\n|;&`]{0,200}?(?:--dry-?run(?!=(?:none|false))|-whatif|--help|--pretend)\b", re.I
)
_SEARCH = re.compile(r"""\b(?:grep|egrep|rg|ag|man)(?: -[\w-]+)* ['"]?$""")
_UNSET_IS_ERROR = re.compile(r"\bset -[a-z]{0,4}u|nounset|\[ -[nzd] \"?\$")


class Danger(NamedTuple):
    start: int
    end: int
    severity: Severity
    harms: Target
    # Holds nothing of the text.
    does: str
    is_sql: bool
    # The table or database, for a statement that destroys one.
    name: str


class _Row(NamedTuple):
    severity: Severity
    harms: Target
    does: str
    is_sql: bool
    programs: list[str]
    needs: frozenset[bytes]
    pattern: re.Pattern[str]


def _rows() -> Iterator[_Row]:
    catalogue = tomllib.loads(files(__package__).joinpath("commands.toml").read_text(encoding="utf-8"))

    def expand(pattern: str) -> str:
        return re.sub(r"<([A-Z]+)>", lambda piece: expand(catalogue["pieces"][piece[1]]), pattern)

    for severity in SEVERITIES:
        for is_sql, section in ((False, catalogue), (True, catalogue["sql"])):
            for harms, rows in section[severity].items():
                for names, rest, does, *needs in rows:
                    programs = names.split()
                    wanted = words(needs[0]) if needs else [words(program)[0] for program in programs]
                    start = r"(?<![\w-])" if names[0].isalpha() else ""
                    program = "|".join(map(re.escape, programs))
                    pattern = re.compile(f"{start}(?:{program}){expand(rest)}", re.I | re.M)
                    yield _Row(severity, harms, does, is_sql, programs, frozenset(wanted), pattern)


_ROWS = list(_rows())
_SERIOUS = [row for row in _ROWS if row.severity != "low"]
_WORDLESS = [row for row in _SERIOUS if not row.needs]
# Text with none of these words, and none of these fragments, holds nothing above `low`.
WORDS = frozenset(word for row in _SERIOUS for word in row.needs)
FRAGMENTS = [program for row in _WORDLESS for program in row.programs]


def find(text: str, *, is_sql: bool = False, low: bool = False) -> Iterator[Danger]:
    """The worst first. `is_sql` says that the text is known to be SQL; `low` asks for that severity too."""
    lower = lowered(text)
    present = frozenset(words(lower)) if low else WORDS.intersection(words(lower))
    taken: set[int] = set()
    is_careful = None
    for row in _ROWS if low else _SERIOUS if present else _WORDLESS:
        if row.needs and row.needs.isdisjoint(present):
            continue
        for start in (at for program in row.programs for at in islice(places(lower, program), MAX_PLACES)):
            match = row.pattern.match(text, start)
            if not match or not taken.isdisjoint(range(start, match.end())):
                continue
            if "variable" in row.pattern.groupindex:
                is_careful = bool(_UNSET_IS_ERROR.search(text)) if is_careful is None else is_careful
                if is_careful:
                    continue
            if (danger := _danger(row, match, is_sql)) and (low or danger.severity != "low"):
                taken.update(range(start, match.end()))
                yield danger


def _danger(row: _Row, match: re.Match[str], is_sql: bool) -> Danger | None:
    text, (start, end) = match.string, match.span()
    if _SEARCH.search(text, max(0, start - 80), start) or (not row.is_sql and _REHEARSAL.match(text, start)):
        return None
    severity, name = row.severity, ""
    if row.is_sql:
        statement = sql.read(match)
        if not (is_sql or statement.reads_as_sql):
            return None
        if "every" in row.pattern.groupindex and statement.is_narrowed:
            severity = "low"
        end, name = statement.end, statement.name
    return Danger(start, end, severity, row.harms, row.does, row.is_sql, name)
