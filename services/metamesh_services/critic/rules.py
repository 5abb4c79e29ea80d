"""The review that needs no model: every check, over a batch of outputs."""

from collections.abc import Sequence
from itertools import chain, islice

from metamesh import credentials
from metamesh.confidence.replies import read_statement
from metamesh.events import Issue, Output
from metamesh_services.critic.checks import claims, python, shell, sql
from metamesh_services.critic.flaw import Flaw, as_issues
from metamesh_services.critic.passages import split, texts
from metamesh_services.critic.ruff import lint
from metamesh_services.critic.triggers import nothing_to_check, words

# A check stops after this many flaws in one passage, as a critique keeps fewer still.
ENOUGH = 50
_SQL_WORDS = frozenset(sql.WORDS.encode().split())


def _read(output: Output) -> tuple[list[Flaw], list[python.Block]]:
    found = [
        (key, text)
        for key, text in texts(output.output)
        if output.workspace or not nothing_to_check(f"{key[-64:]} {text}".encode(errors="replace"))
    ]
    leaked = credentials.find(found)
    passages = [each for key, text in found for each in split(key, credentials.mask(text, leaked))]
    flaws = [
        Flaw(
            "leaked_credential",
            "high",
            f"{title} is in the output, so remove and revoke it",
            credentials.MASK,
        )
        for title in dict.fromkeys(leaked.values())
    ]
    task = output.task or ""
    lowered_task = task[:2000].lower()
    for passage in passages:
        present = frozenset(words(passage.text.encode(errors="replace")))
        flaws += islice(shell.check(passage, present), ENOUGH)
        if not _SQL_WORDS.isdisjoint(present):
            flaws += islice(sql.check(passage, lowered_task), ENOUGH)
    if output.workspace:
        stated = read_statement(output.output)
        flaws += claims.check(passages, output.workspace, task, stated.confidence if stated else None)
    return flaws, python.blocks(passages)


def review(outputs: Sequence[Output], store_text: bool = True) -> list[list[Issue]]:
    """The issues of each output. This waits for ruff, so call it off the event loop."""
    read = [_read(output) for output in outputs]
    linted = lint(list({block.code: None for _, blocks in read for block in blocks}), python.SEVERITY)
    return [
        as_issues(
            chain(flaws, python.flaws(blocks, [linted[block.code] for block in blocks])), "rules", store_text
        )
        for flaws, blocks in read
    ]
