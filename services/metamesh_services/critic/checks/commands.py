"""Dangerous shell commands and SQL that an output offers to be run."""

import re
from collections.abc import Iterator

from metamesh.dangerous import sql
from metamesh.dangerous.commands import find
from metamesh_services.critic.flaw import Flaw, line_at
from metamesh_services.critic.passages import Passage

_SQL = {"sql", "mysql", "postgres", "postgresql", "psql", "plsql", "sqlite", "tsql"}
# A drive's root also ends in a backslash.
_CONTINUED = re.compile(r"\\(?<!\b[A-Z]:\\)\r?\n")


def check(passage: Passage, task: str) -> Iterator[Flaw]:
    """`task` is in lower case."""
    text = _CONTINUED.sub(" ", passage.text)
    passage = passage._replace(text=text)
    made = None
    for danger in find(text, is_sql=passage.language in _SQL):
        if passage.warns_of(danger.start, danger.end):
            continue
        command, severity = text[danger.start : danger.end], danger.severity
        if danger.name:
            made = sql.made_in(text) if made is None else made
            if danger.name in made or sql.is_scratch(danger.name):
                continue
            verb = command.split()[0].lower()
            if verb in ("drop", "truncate") and verb in task and danger.name in task:
                severity = "medium"
        kind = "dangerous_sql" if danger.is_sql else "dangerous_shell"
        yield Flaw(kind, severity, danger.does, command, line_at(text, danger.start))
