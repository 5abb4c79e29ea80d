"""The final answer of a text that shows its working."""

import re

from metamesh.confidence.maths import read_quantity

# How much of each end of a text is searched.
REACH = 1500
# More than this after "the answer is" makes it an opening, not a conclusion.
MAX_ANSWER = 200

_BOX = re.compile(r"\\(?:boxed|fbox) ?\{((?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\})*+)\}")
_LABEL = re.compile(
    r"(?:\banswer\*{0,2} is\b:?|(?:^|[*#]|[.!?#] |\b(?:final|correct|the|my) )answer\*{0,2}:"
    r"|\bfinal answer\*{0,2}\n|<answer>|^####(?= ?-?[\d,.]+\s*\Z))[\s*]*+",
    re.IGNORECASE | re.MULTILINE,
)
_REASON = re.compile(r",? (?:because|since)\b|</answer>")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_CHOICE = re.compile(r"\W{0,3}[A-J]\W{0,4}")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\\[dt]?frac\{\d+\}\{\d+\}|\d++(?:[,./]\d++)*+%?)")
_SUM = re.compile(r"\d ?(?:[+*×÷x]|\\times|\\cdot| [-/]) ?\$?\d[^=\n]{0,40}=")
_CONCLUDES = re.compile(r"\W{0,3}(?:so|therefore|thus|hence|in total|that (?:leaves|gives|makes))\b", re.I)


def final_answer(text: str) -> str:
    """What is boxed, labelled as the answer, or concluded from a calculation. Else the whole text."""
    end = text[-REACH:].rstrip()
    # Code is its own answer, whatever is said about it.
    if "```" in end:
        return text
    return _boxed(end) or _labelled(end) or _labelled(text[:REACH], brief=True) or _concluded(end) or text


def _boxed(text: str) -> str | None:
    """Boxes on the last line that has any are parts of one answer. Those above it were steps or drafts."""
    if not (boxes := list(_BOX.finditer(text))):
        return None
    line = text.rfind("\n", 0, boxes[-1].start())
    return ", ".join(dict.fromkeys(box[1].strip() for box in boxes if box.start() > line))


def _labelled(text: str, brief: bool = False) -> str | None:
    if not (labels := list(_LABEL.finditer(text))):
        return None
    rest = _REASON.split(text[labels[-1].end() :], 1)[0]
    first = _SENTENCE_END.split(rest, 1)[0]
    # "1." opens a list.
    if _CHOICE.fullmatch(first) or (read_quantity(first) and not rest.startswith("1. ")):
        return first
    return rest if len(rest) <= MAX_ANSWER and not brief else None


def _concluded(text: str) -> str | None:
    if len(_NUMBER.findall(text)) < 3:
        return None
    last = _SENTENCE_END.split(text)[-1]
    if "=" in last or _CONCLUDES.match(last):
        result = last.rpartition("=")[2]
        numbers = _NUMBER.findall(result)
        if numbers and (_SUM.search(text) or _CONCLUDES.match(last)):
            return numbers[0] if len(numbers) == 1 else result
    elif _SUM.search(text) and (found := _NUMBER.search(text, text.rfind("="))):
        # A last sentence about anything but the last result shows that the sum was an aside.
        return found[0] if found[0] in _NUMBER.findall(last) else None
    return None
