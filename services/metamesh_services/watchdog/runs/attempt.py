"""What is kept of a step: enough to tell whether a later one brings anything new."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from pydantic_core import to_json

from metamesh.clipping import clip
from metamesh.credentials import masked
from metamesh.events import Step
from metamesh_services.watchdog.runs.sketch import WORD, checksum, sketch
from metamesh_services.watchdog.runs.volatile import core, frame

# Words are read from this much of each end of a text. Its checksum covers all of it.
READ = 1000
LABEL = 120
# A result this short is a message about the call, where a longer one is data that may quote anything.
MESSAGE = 240
# What OpenInference sends in place of text that it was told to hide.
HIDDEN = "__REDACTED__"


class Result(IntEnum):
    """Stored by number."""

    DATA = 0
    FAILURE = 1
    # "ok", or a change made: the same words every time, whatever was achieved.
    DONE = 2
    WAITING = 3
    UNKNOWN = 4
    # No output, which from a shell may mean either a change made or nothing found.
    SILENT = 5


class Call(NamedTuple):
    tool: str
    checksum: int
    words: bytes
    # Of the files, ids and numbers that the arguments name, as against how they are worded. Zero for none.
    target: int
    label: str
    # See `volatile.core`.
    core: int = 0


class Attempt(Struct, array_like=True, gc=False):
    """A finished step."""

    index: int | None
    time: float
    sequence: int
    call: Call
    result: Result
    checksum: int
    # Of the result without its clock times, request ids and the like.
    gist: int
    words: bytes
    confidence: float | None
    # Its `started` step has been seen.
    paired: bool = False
    # It is part of an episode that was reported.
    reported: bool = False
    # See `volatile.frame`.
    frame: int = 0
    fields: bytes = b""


_VOLATILE = re.compile(
    r"\b(?=[0-9a-f])(?:\d{4}-\d\d-\d\d[t ]\d\d:\d\d[\d:.,]{0,13}z?|\d\d:\d\d:\d\d[\d.,]{0,10}"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]{6,16}"
    r"|\d{1,9}(?:\.\d{1,9})? ?(?:ms|s|secs?|seconds)\b)"
    r"|\b(?:(?:request|req|trace|correlation)[ _-]?id|timestamp|ts|took|elapsed|latency|duration|attempt)"
    r"(?:_ms)?[\"':=# ]{1,4}[\w.-]{0,64}\d[\w.-]{0,64}"
)
# In data a hash or an address may be the news, but in a failure it only names the try.
_HASH = re.compile(r"\b(?:[0-9a-f]{12,64}|\d{1,3}(?:\.\d{1,3}){3}(?::\d{1,5})?)\b")
_FAILED = re.compile(
    r"\W{0,3}(?:\w{0,40}(?:error|exception)\b(?![\"']?: ?(?:null|none|false|0|\"\"))"
    r"|traceback|fatal|fail(?:ed|ure)\b(?![\"']?: ?(?:0|false)))"
)
_FRUITLESS = re.compile(
    r"\b(?:not found|nothing (?:found|new|useful|relevant)|no such|no (?:results?|match(?:es)?|hits)\b"
    r"|could ?n[o']t|cannot|unable to|denied"
    r"|forbidden|unauthori[sz]ed|timed out|refused|invalid|unavailable|does ?n[o']t exist"
    r"|(?<!0 )failed\b(?![\"']?: ?(?:0|false)))"
)
_BUSY = (
    r"(?:pending|running|queued|in[ _-]?progress|processing|waiting|starting|provisioning|building|deploying"
    r"|creating|initiali[sz]ing|scheduled|submitted|containercreating|in[ _]queue|underway|ongoing"
    r"|working(?! (?:tree|dir|copy)))\b"
)
_STATUS_BUSY = re.compile(
    r"(?:status|state|phase)[\"']?(?: is|:|=| :) ?[\"']?(?:\w{1,30}_)?"
    rf"(?:{_BUSY}|(?:started|accepted|busy|(?!failing|missing|warning|nothing)[a-z]{{3,20}}ing)\b)"
)
_STILL_BUSY = re.compile(
    rf"\bstill {_BUSY}|\bnot (?:yet )?(?:ready|finished|done|complete)|\bcheck (?:back|again)"
    r"|\b(?:done|ready|finished|completed?)[\"']?: ?false|\b(?:finished|completed|ended)_?at[\"']?: ?null"
)
_SAYS_BUSY = re.compile(rf"\b{_BUSY}|\bplease wait|\b202 accepted|^\w{{3,20}}ing(?: \w{{1,20}})?(?:\.\.\.|…)")
_SAYS_DONE = re.compile(
    r"\b(?:ok(?:ay)?|done|success\w{0,6}|succeeded|saved|written|wrote|updated|created|edited|applied"
    r"|deleted|removed|replaced|sent|added|patched|moved|renamed|committed|completed?|exit(?: code)?:? 0)\b"
)
_SAYS_NOT_DONE = re.compile(
    r"(?<!\b0 )(?<!\bno )\b(?:fail(?:ed|ing|ures?|s)|did not|was not)\b(?![\"']?: ?(?:0|false))"
)
_CHANGES = re.compile(
    r"\b(?:write|edit|editor|create|update|insert|replace|patch|apply|delete|remove|set|put|save|append|add"
    r"|send|move|rename|upload|commit|click|type|press|scroll|install"
    r"|modify|change|fix|refactor|rewrite|overwrite|copy|mkdir)\b"
)
_READS = re.compile(r"\b(?:view|read|get|list|search|find|show)\b")
_CONSULTS = re.compile(r"\b(?:search|read|open|view|cat|grep|lookup|browse)\b")
_WAITS = re.compile(r"\b(?:sleep|wait)\b")
_SHELL_CHANGES = re.compile(
    r"\bsed -i|\bgit (?:apply|checkout|commit)|\b(?:tee|patch|apply_patch|install) "
    r"|\b(?:cat|echo|printf) [^|>]{0,200}>"
)
_NAME_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])")
_WORDING_KEY = re.compile(r"^q$|query|search|question|prompt|keyword|term|input|text|command|cmd|sql", re.I)
_TARGET_WORD = re.compile(r"(?<![\w./-])(?:[\w.-]*+/[\w./-]*+|[\w-]++\.[a-z]{1,4}\b)|\d++")


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, dict):
        value = dict(sorted(value.items()))
    return value if isinstance(value, str) else to_json(value).decode()


def _ends(text: str) -> str:
    return text if len(text) <= 2 * READ else f"{text[:READ]} {text[-READ:]}"


def _target(args: Any) -> int:
    named = set(_TARGET_WORD.findall(_command(args)))
    for key, value in args.items() if isinstance(args, dict) else ():
        if not _WORDING_KEY.search(key[:64]) and (not isinstance(value, str) or " " not in value):
            named.add(_text(value))
    return checksum(" ".join(sorted(named)))


def describe_call(step: Step, store_text: bool) -> Call:
    args = None if step.args in ({}, [], HIDDEN) else step.args
    whole = _text(args)
    # Keys are the same in every call of a tool, and would make all its calls look alike.
    said = _ends(" ".join(map(_text, args.values())) if isinstance(args, dict) else whole).lower()
    tool = step.tool[:LABEL]
    label = f"{tool} {' '.join(masked(whole[:READ])[: 2 * LABEL].split())}".strip() if store_text else tool
    return Call(
        tool,
        checksum(whole),
        sketch(WORD.findall(said)),
        _target(args),
        clip(label, LABEL),
        core(args),
    )


def _command(args: Any) -> str:
    if isinstance(args, dict):
        args = args.get("command") or args.get("cmd") or args.get("action")
    return args[:READ] if isinstance(args, str) else ""


@lru_cache(maxsize=1024)
def purpose_of(name: str) -> Literal["waits", "polls", "changes", "consults"] | None:
    """What a tool's name says that a call to it does."""
    words = _NAME_BREAK.sub(" ", name).lower()
    if _WAITS.search(words):
        return "waits"
    if _CHANGES.search(words) and not _READS.search(words):
        return "changes"
    return "polls" if "poll" in words.split() else "consults" if _CONSULTS.search(words) else None


def _classify(step: Step, text: str) -> Result:
    short = len(text) <= MESSAGE
    if short and _STILL_BUSY.search(text):
        return Result.WAITING
    if step.error or _FAILED.match(text):
        return Result.FAILURE
    command = _command(step.args)
    # A tool with subcommands, such as an editor's `view`.
    purpose = purpose_of(
        f"{step.tool} {command}" if len(command) < 20 and command.isidentifier() else step.tool
    )
    if purpose == "waits" or command.startswith("sleep ") or _STATUS_BUSY.search(text):
        return Result.WAITING
    if purpose == "changes" or _SHELL_CHANGES.search(command):
        headline = text[:MESSAGE].partition("\n")[0]
        failed = _SAYS_NOT_DONE.search(headline) or (short and _FRUITLESS.search(headline))
        return Result.FAILURE if failed else Result.DONE
    if step.observation in (None, HIDDEN):
        return Result.UNKNOWN
    if not short:
        return Result.DATA
    if _FRUITLESS.search(text):
        return Result.FAILURE
    # A page or a file may be about running shoes, so there the word must be all that is said.
    if _SAYS_BUSY.search(text) and (purpose != "consults" or text.count(" ") < 4):
        return Result.WAITING
    if text == "true" or _SAYS_DONE.search(text):
        return Result.DONE
    if purpose == "polls":
        return Result.WAITING
    return Result.DATA if text else Result.SILENT


def _without_query(failure: str, args: Any) -> str:
    """`No results for "owls"` is the same failure as `No results for "tides"`."""
    if isinstance(args, dict):
        args = next((value for key, value in args.items() if _WORDING_KEY.search(key[:64])), None)
    return failure.replace(args.lower(), " ") if isinstance(args, str) and 2 < len(args) < READ else failure


def describe(step: Step, call: Call, time: float, sequence: int) -> Attempt:
    whole = "" if step.observation == HIDDEN else _text(step.observation)
    if isinstance(step.error, str):
        whole = f"{step.error} {whole}"
    # A terminal shows the command before its output.
    if " " in (command := _command(step.args)) and whole.startswith((f"{command}\n", f"{command}\r")):
        whole = whole[len(command) :].lstrip()
    text = _ends(whole).lower().strip()
    result = _classify(step, text)
    steady = _VOLATILE.sub(" ", text)
    if result is Result.FAILURE:
        steady = _HASH.sub(" ", _without_query(steady, step.args))
    words = WORD.findall(steady)
    exact = checksum(whole)
    if len(words) < 3 and result is not Result.FAILURE:
        # Then the time or the id is the answer.
        gist, words = exact, WORD.findall(text)
    else:
        gist = checksum(" ".join(words) + whole[READ:-READ])
    attempt = Attempt(step.index, time, sequence, call, result, exact, gist, sketch(words), step.confidence)
    framed, attempt.fields = frame(steady, result is Result.FAILURE)
    attempt.frame = framed and framed ^ checksum(whole[READ:-READ])
    return attempt
