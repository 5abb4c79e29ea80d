"""Text that plainly stops before its end."""

import re

ENDING = 600

# Few sentences can end on one of these.
_DANGLING = frozenset(
    {"the", "an", "and", "or", "but", "of", "because", "than", "whose", "which", "if", "whether", "its"}
    | {"their", "your", "our", "my", "into", "such", "including", "although", "unless", "as", "we", "they"}
)
_DANGLING_IN_A_SENTENCE = frozenset(
    {"a", "to", "is", "are", "was", "were", "with", "for", "by", "from", "in", "at", "that", "will", "has"}
)
_CLOSED = re.compile(r"[.!?。！？…][\"'”\u2019)\]*_]{0,3}$")
_SENTENCE_END = re.compile(r"[^\W\d]{2}[)\"*]?[.!?] +(?=[A-Z])|\d\. +(?=[A-Z])|[。！？]")
_ITEM = re.compile(r"\s{0,16}(?:[-*•+]|\d{1,4}[.)]|[a-z][.)])(?: +|$)")
# A result, an address or a labelled value often goes without a full stop.
_VALUE = re.compile(
    r"(?:[=≈] ?\S{1,24}(?: \S{1,12})?|://\S+|@\S+|(?:^| )#\w+|, [\d.]+"
    r"|(?i:answer|result|total|confidence|score)(?: is| would be)?\W{1,5}\S{1,24})$"
)
_LABELLED = re.compile(r"[^:]{1,80}:\W{1,4}(?:\S+ ){0,5}\S+$")
_SHORT_VALUE = re.compile(r":\W{1,4}\S{1,40}(?: \S{1,40})?$")
_VERDICT = re.compile(r"(?i:yes|no|true|false)|[A-Z]+|[^a-zA-Z]+|[A-Z]\w+ [A-Z]\w+")
_BOLD = re.compile(r"(?:^| )\*\*[A-Za-z]")
_FENCE = re.compile(r"\n {0,8}```")
_LOOSE_ENDS = ",，、:([=+-*/\\'\u2019$"


def in_open_fence(text: str) -> bool:
    if "`" not in text or text.endswith("```"):
        return False
    return text.count("```") % 2 == 1 and (text.startswith("```") or bool(_FENCE.search(text)))


def _last_lines(text: str) -> list[str]:
    return [line.rstrip() for line in text[-ENDING:].splitlines() if line.strip()]


def _is_value(line: str) -> bool:
    return bool(_VALUE.search(line[-80:]) or _LABELLED.match(line))


def _mid_sentence(last: str, earlier: list[str]) -> bool:
    """Whether the last line lacks the full stop that the text has elsewhere."""
    if item := _ITEM.match(last):
        siblings = [line for line in earlier if _ITEM.match(line) and line[-1] not in ":*"][-2:]
        if siblings:
            return all(_CLOSED.search(line[-4:]) for line in siblings) and not _VALUE.search(last[-80:])
        last = last[item.end() :]
    *sentences, unfinished = _SENTENCE_END.split(last)
    if _is_value(unfinished):
        return False
    if sentences:
        return len(last) >= 60
    words = unfinished.split()
    if len(words) < 4 and (len(unfinished) < 12 or unfinished.isascii()):
        return False
    if not earlier:
        return len(words) >= 20 and last[0].isupper() and last.count(",") < len(words) / 5
    return bool(_CLOSED.search(earlier[-1][-4:])) or (len(words) >= 8 and len(earlier[-1]) < len(last) / 2)


def stops_short(text: str) -> bool:
    """Of text that is stripped, and is neither JSON nor in an open fence."""
    end = text[-1]
    if len(text) < 24 or not (end.isalnum() or end in _LOOSE_ENDS):
        return False
    *earlier, last = _last_lines(text)
    if last[0] == "|":
        return bool(earlier) and earlier[-1].endswith("|")
    if earlier and _ITEM.fullmatch(last):
        return True
    if last.startswith(("    ", "\t")) and not _ITEM.match(last):
        return False
    if end in ",，、([:" or last.endswith(" =") or (last.count("**") == 1 and _BOLD.search(last)):
        return True
    if not end.isalnum():
        return False
    words = last.split()
    if len(words) >= 3 and (words[-1] in _DANGLING or last.rfind(" (") > last.rfind(")")):
        return True
    if len(words) >= 5 and words[-1] in _DANGLING_IN_A_SENTENCE and not _LABELLED.match(last):
        return True
    return _mid_sentence(last, earlier)


def lacks_full_stop(text: str) -> bool:
    """Whether the text ends in an open sentence. For some agents that is a matter of style."""
    if len(text) < 16 or not text[-1].isalnum():
        return False
    *earlier, last = _last_lines(text)
    if (
        _ITEM.match(last)
        or last[0] in "#| \t"
        or _VALUE.search(last[-80:])
        or _SHORT_VALUE.search(last[-90:])
    ):
        return False
    if earlier and not _CLOSED.search(earlier[-1][-4:]):
        return len(last.split()) >= 4 and earlier[-1].endswith(":") and last[-1].islower()
    # A line of a word or two may be the verdict.
    return len(last.split()) >= 3 or not (_VERDICT.fullmatch(last) or (last.isascii() and not earlier))
