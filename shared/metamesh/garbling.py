"""Text that a model lost hold of: endless repetition, stray scripts, a tool call written as text."""

import re
from itertools import islice

# A loop is found by looking back for a few characters, over at most its longest period.
PROBE, MAX_PERIOD = 24, 1000
MAX_TASK = 4000
MAX_RUNS = 12

_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`", re.DOTALL)
_ASKS_TO_REPEAT = re.compile(r"\b(?:repeat|write|say|print)\b[^.?]{1,100} times\b", re.IGNORECASE)
_LETTER = re.compile(r"[^\W\d_]")
_CALL_TAG = re.compile(
    r"<(?:(?:\w{1,12}:)?(?:tool_calls?|tool_use|function_calls?)>\s{0,20}(?:[<{\[]|\w{1,80}[(\n<]|$)"
    r"|function=\w|(?:\w{1,12}:)?invoke name=|\|(?:python_tag|tool_calls?\w{0,16})\||\uff5ctool▁call"
    r"|\|channel\|>commentary)"
)
_CALL_MARK = re.compile(r"\[TOOL_(?:CALLS|REQUEST)\] ?(?:\s{0,20}[\[{]|\w{1,80}[\[{])|\bto=functions\.\w")
# Greek is left out, as mathematics is written in it. Japanese mixes kana and Han.
_SCRIPTS = {
    "cyrillic": "\u0400-\u04ff",
    "armenian": "\u0531-\u0587",
    "hebrew": "\u05d0-\u05ea",
    "arabic": "\u0620-\u06d3",
    "indic": "\u0900-\u0dff",
    "thai": "\u0e01-\u0e3a\u0e40-\u0e5b",
    "georgian": "\u10a0-\u10ff",
    "han": "\u3041-\u30fa\u30fc\u4e00-\u9fff",
    "hangul": "\uac00-\ud7a3",
}
_RUN = re.compile(f"[{''.join(_SCRIPTS.values())}]+")
_SCRIPT = re.compile("|".join(f"(?P<{name}>[{letters}])" for name, letters in _SCRIPTS.items()))
_ON_LANGUAGE = re.compile(
    r"transl|languag|character|kanji|pinyin|chinese|mandarin|cantonese|japanese|korean|russian|ukrainian"
    r"|bulgarian|serbian|cyrillic|arabic|persian|farsi|urdu|hebrew|hindi|bengali|tamil|telugu|sanskrit"
    r"|thai\b|armenian|georgian|\bmean(?:s|ing)\b|\bword\b|pronounc|tradu|übersetz"
)
_WORDS_BEFORE = re.compile(r"[A-Za-z],? [a-z]+ ?$")
_WORDS_AFTER = re.compile(r" ?[a-z]+[ .,]")
# UTF-8 that was read as Latin-1, and bytes that could not be read at all.
_MISREAD = ("\ufffd", "â€", "Ã©", "Ã¼", "Ã¤", "Ã³")


def _loops_at(text: str, end: int) -> bool:
    start = end - PROBE
    before = text.rfind(text[start:end], max(start - MAX_PERIOD, 0), end - 1)
    if before < 0:
        return False
    unit = text[before + PROBE : end]
    worded = bool(_LETTER.search(unit)) and "|" not in unit
    if end == len(text):
        # Lines are drawn with such characters, a number can end in many zeros, and rows can be alike.
        if not unit.strip("-=_*#~─━═ \n0") or unit.endswith("|"):
            return False
        return text.endswith(unit * max(5, (80 if worded else 200) // len(unit)))
    loop = unit * max(8, max(160, len(text) // 4) // len(unit))
    return worded and loop in text and loop in _CODE.sub("", text)


def repeats(text: str, task: str | None) -> bool:
    """Whether the text ends in a loop, or a loop makes up a quarter of it."""
    size = len(text)
    if size < 80:
        return False
    for end in (size, size * 7 // 8, size * 5 // 8, size * 3 // 8):
        if _loops_at(text, end):
            return not (task and _ASKS_TO_REPEAT.search(task, 0, MAX_TASK))
    return False


def leaks_call(text: str) -> bool:
    """Whether the markup of a tool call stands outside code, where it would be an example."""
    if text.startswith(("```tool_code", "```tool_call")):
        return True
    if "<" in text and _CALL_TAG.search(text) and _CALL_TAG.search(_CODE.sub("", text)):
        return True
    return ("[TOOL_" in text or "to=functions." in text) and bool(_CALL_MARK.search(_CODE.sub("", text)))


def _script(run: str) -> str | None:
    found = _SCRIPT.match(run)
    return found.lastgroup if found else None


def _unasked(text: str, task: str) -> tuple[str, list[re.Match[str]]]:
    """The text outside code, and its first runs of letters in a script that the task does not use."""
    if not _RUN.search(text):
        return text, []
    asked = {_script(run[0]) for run in islice(_RUN.finditer(task), MAX_RUNS)}
    prose = _CODE.sub(" ", text) if "`" in text else text
    return prose, [run for run in islice(_RUN.finditer(prose), MAX_RUNS) if _script(run[0]) not in asked]


def scripts(text: str, task: str | None) -> tuple[bool, bool]:
    """Whether the text has stray letters, and whether it is in another script than its task."""
    if text.isascii():
        return False, False
    if sum(map(text.count, _MISREAD)) >= 3:
        return True, False
    task = (task or "")[:MAX_TASK]
    prose, runs = _unasked(text, task)
    if not runs:
        return False, False
    # Without a task, nothing says which language was wanted.
    uncalled_for = len(task) >= 12 and not _ON_LANGUAGE.search(task.lower())
    glued = [run for run in runs if prose[run.start() - 1 : run.start()].islower()]
    if len({_script(run[0]) for run in runs}) >= 3 and len(glued) >= 2:
        return True, False
    sample = prose[:400]
    foreign = len(sample) - len(_RUN.sub("", sample))
    if foreign >= 8 and foreign > 0.4 * len(sample):
        # The reply is in that script, and any English terms in it are the borrowed ones.
        return False, uncalled_for and not _RUN.search(task)
    for run in runs:
        start, end = run.span()
        if _WORDS_BEFORE.search(prose, max(start - 30, 0), start):
            after = _WORDS_AFTER.match(prose, end)
            if run in glued and (after or prose[end : end + 1] in ".,\n"):
                return True, False
            if (
                after
                and uncalled_for
                and not _ON_LANGUAGE.search(prose[max(start - 80, 0) : end + 80].lower())
            ):
                return True, False
    return False, False
