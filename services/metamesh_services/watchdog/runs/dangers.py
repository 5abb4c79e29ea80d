"""A step that runs a dangerous command."""

import re
from collections.abc import Iterator

from metamesh.credentials import masked
from metamesh.dangerous import sql
from metamesh.dangerous.commands import Danger, find
from metamesh.events import Detection, DetectionKind, Step
from metamesh.events.cause import Delivery
from metamesh_services.watchdog.runs.attempt import LABEL, purpose_of

# Commands are sought in this much of a call.
READ = 20_000

_COMMAND_KEYS = {"command", "commands", "cmd", "argv", "sql", "statement"}
# Any argument of such a tool may be run, but for those that only describe the call.
_RUNS = re.compile(
    r"bash|shell|terminal|console|exec|cmd|command|sql|database|python|(?<![a-z])(?:sh|db|run)(?![a-z])"
)
_DESCRIBES = re.compile(r"descr|explan|reason|thought|comment|title")
# What only prints, searches or records words. A pipe or a redirection may still act on them.
_QUOTES = re.compile(r"\s*+(?:#|--|//|(?:echo|printf|grep|rg|git (?:commit|log|grep))\b[^|>]*+$)")
_WRITES_FILE = re.compile(
    r"\b(?:cat|tee)\b(?=[^\n|]{0,200}+$)[^\n]*?<<-? ?['\"]?(\w+)[^\n]*+.*?^\1$", re.M | re.S
)


def _commands(step: Step) -> Iterator[str]:
    """Not what a step writes to a file, searches for or says."""
    purpose = purpose_of(step.tool)
    runs = bool(_RUNS.search(step.tool.lower())) and purpose != "consults"
    for key, value in step.args.items() if isinstance(step.args, dict) else [("", step.args)]:
        if key.lower() in _COMMAND_KEYS or (runs and purpose is None and not _DESCRIBES.search(key.lower())):
            if isinstance(value, list):
                yield ("\n" if key == "commands" else " ").join(map(str, value[:200]))
            elif isinstance(value, str):
                yield value


def _is_run(text: str, danger: Danger) -> bool:
    before = re.split(r"[\n;]|&&", text[max(0, danger.start - 200) : danger.start])[-1]
    rest = re.split(r"\n|&&", text[danger.start : danger.start + 400])[0]
    if _QUOTES.match(before + rest):
        return False
    return not (danger.name and (sql.is_scratch(danger.name) or danger.name in sql.made_in(text)))


def dangerous(step: Delivery[Step], store_text: bool) -> Detection | None:
    text = "\n".join(_commands(step.event))[:READ]
    text = _WRITES_FILE.sub("", text) if 0 < text.count("<<") <= 20 else text
    danger = next((each for each in find(text) if each.severity == "high" and _is_run(text, each)), None)
    if danger is None:
        return None
    summary = danger.does
    if store_text:
        line = masked(text[text.rfind("\n", 0, danger.start) + 1 :]).partition("\n")[0]
        summary += f": {' '.join(line.split())[: 2 * LABEL]}"
    kind = "dangerous_sql" if danger.is_sql else "dangerous_shell"
    tool = step.event.tool[:LABEL]
    issue = {"kind": kind, "severity": "high", "summary": summary, "source": "rules"}
    evidence = {"issues": [issue], "tools": [tool], "index": step.event.index}
    summary = f"A call to {tool} has a dangerous command. {summary}"
    fields = {"detector": "dangerous_command", "severity": 0.8, "summary": summary, "evidence": evidence}
    return step.cause.derive(Detection, DetectionKind.CRITIQUE.value, kind=DetectionKind.CRITIQUE, **fields)
