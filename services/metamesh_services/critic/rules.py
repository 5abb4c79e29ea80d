"""The review that needs no model: every check, over a batch of outputs."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from metamesh import credentials
from metamesh.confidence.replies import read_statement
from metamesh.events import Issue, Output
from metamesh_services.critic.checks import claims, commands, injection, python
from metamesh_services.critic.flaw import Flaw, as_issues, line_at, one_line
from metamesh_services.critic.passages import split, texts
from metamesh_services.critic.ruff import lint
from metamesh_services.critic.triggers import checks_for

# A check stops after this many flaws in one passage, as a critique keeps fewer still.
ENOUGH = 50
# Of an output with more passages, half of this many are read from each end.
MAX_PASSAGES = 1000
# How much of a task is searched for credentials, and how much a critique shows.
MAX_TASK, MAX_SHOWN_TASK = 20_000, 500
# A plain word, or a value that names itself such as "my_password123", is most likely an example.
_MADE_UP = re.compile(
    r"[A-Z]?[a-z\W]{1,16}|(?i:[a-z_-]{0,12}password.{0,8})|[a-z_-]{0,12}(?:pass|secret)[^A-Z]{0,12}"
)


def _leaks(found: list[tuple[str, str]], leaked: dict[str, str]) -> Iterator[Flaw]:
    kinds = {(title, bool(_MADE_UP.fullmatch(secret))): secret for secret, title in leaked.items()}
    for (title, made_up), secret in kinds.items():
        text = next(text for _, text in found if secret in text)
        before = credentials.mask(text[: text.index(secret)], leaked)
        line = line_at(credentials.mask(text, leaked), len(before))
        summary = f"{title} is in the output, so remove and revoke it"
        yield Flaw("leaked_credential", "medium" if made_up else "high", summary, credentials.MASK, line)


Reading = tuple[list[Flaw], list[python.Block]]


def read(output: Output) -> Reading:
    """What the rules find in its text, and the code that is left for ruff."""
    found = [
        (key, text, checks)
        for key, text in texts(output.output)
        if (checks := checks_for(f"{key[-64:]} {text}")) or output.workspace
    ]
    if not found:
        return [], []
    task = output.task or ""
    secretive = [(key, text) for key, text, checks in found if "credentials" in checks]
    leaked = credentials.find(secretive)
    flaws = list(_leaks(secretive, leaked))
    passages = [
        (passage, checks)
        for key, text, checks in found
        if output.workspace or checks != {"credentials"}
        for passage in split(key, credentials.mask(text, leaked))
    ]
    del passages[MAX_PASSAGES // 2 : -MAX_PASSAGES // 2]
    lowered_task = task[:2000].lower()
    for passage, checks in passages:
        risks = list(islice(commands.check(passage, lowered_task), ENOUGH)) if "commands" in checks else []
        risks += islice(injection.check(passage), ENOUGH) if "injection" in checks else ()
        flaws += [risk._replace(severity="medium") for risk in risks] if passage.quoted else risks
    if output.workspace:
        stated = read_statement(output.output)
        confidence = stated.confidence if stated else None
        flaws += claims.check((passage for passage, _ in passages), output.workspace, task, confidence)
    return flaws, python.blocks([passage for passage, checks in passages if "python" in checks])


def review(outputs: Sequence[Output], store_text: bool = True) -> list[list[Issue]]:
    return conclude(outputs, [read(output) for output in outputs], store_text)


def conclude(outputs: Sequence[Output], readings: Sequence[Reading], store_text: bool) -> list[list[Issue]]:
    """The issues of each output. If any has code this waits for ruff, so call it off the event loop."""
    linted = lint(list({block.code: None for _, blocks in readings for block in blocks}), python.SEVERITY)
    issues = []
    for output, (flaws, blocks) in zip(outputs, readings, strict=True):
        task = (output.task or "")[:MAX_TASK]
        in_python = list(python.flaws(blocks, [linted[block.code] for block in blocks], task))
        # Where ruff has found SQL built from a variable, that is not said again.
        if any(python.SQL_INJECTION in flaw.title for flaw in in_python):
            flaws = [flaw for flaw in flaws if flaw.title != injection.TITLE]
        flaws += in_python
        # An output may repeat its task's password where nothing marks it as one.
        hidden = credentials.find([("", task)]) if flaws and task else {}
        issues.append(as_issues(flaws, "rules", store_text, hidden))
    return issues


def shown_task(output: Output) -> str | None:
    """The start of the task, without the credentials that it or the output holds."""
    task = (output.task or "")[:MAX_TASK]
    if not task:
        return None
    hidden = [secret for secret in credentials.find(texts(output.output)) if secret in task]
    return one_line(credentials.masked(credentials.mask(task, hidden)), MAX_SHOWN_TASK)
