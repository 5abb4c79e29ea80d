"""Whether two texts give the same answer, judged by their words and numbers. English first."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from metamesh.confidence.maths import Quantity, formula, read_quantity, same_value, without_latex

# Enough for an answer; it bounds the cost of comparing essays.
MAX_LENGTH = 4000
# A reply that declines does so at once.
OPENING = 160
# Texts that differ in this few words, with a name on each side, name different things.
SWAP = 6
# In answers of up to this many words, one word in place of another is the answer itself.
SHORT = 6

_TOKEN = re.compile(
    r"(?<![\w/.])(?P<top>-?\d{1,15})/(?P<bottom>[1-9]\d{0,14})(?![\w/]|\.\d)"
    r"|(?P<number>(?:(?<![\w)])-)?(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+)(?:e[+-]?\d{1,3}\b)?)"
    r"(?:st|nd|rd|th| (?P<times>thousand|million|billion|trillion)\b| ?(?P<half>[ap])\.?m\b)?"
    r"|[\u3040-\u30ff\u4e00-\u9fff]|[^\W\d_]+(?:'[a-z]{1,2}\b|[+#]{1,2})?|[<>]=?|!="
)
_ACCENTS = re.compile("[\u0300-\u036f]")
# The choices A and I, which would pass for filler.
_LETTER = re.compile(r"\bA\b(?! [a-zA-Z]{3})|(?<=[a-z] )A\b(?! [A-Z])|\bI(?=\)|\.?$)|^\W?[ai](?=\W{0,2}$)")
_OPTION = re.compile(r"\(? ?(?:letter)?[a-j]([.)]) (.+?)\.?")
_INITIALS = re.compile(r"\b(?:[A-Z]\.){2,8}")
_NAME = re.compile(r"(?<=[\w,] )[A-Z][^\W\d_]*")
_FILLER = frozenset(
    """a an the it its this that these those there here is are was were be been being am has have had do does
    did of in on at to for from by with as and or but so also which who whom whose what when where i we you he
    she they his her their my our your would will can answer result final correct think believe say sure
    probably likely course called named known about approximately""".split()  # noqa: SIM905 - reads better
)
_NEGATIONS = frozenset({"no", "not", "never", "cannot", "neither", "none"})
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905 - reads better
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_NUMERALS = {word: n for n, word in enumerate(_SMALL)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_SPELLED = re.compile(rf"\b(?:({'|'.join(_TENS)})[- ]({'|'.join(_SMALL[1:10])})|({'|'.join(_NUMERALS)}))\b")
_POWERS = {None: 0, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SYNONYMS = {"true": "yes", "false": "no"}
_DECLINES = re.compile(
    r"\bi (?:do not|don't) (?:know|have (?:access|enough|sufficient|any|the|information|specific))"
    r"|\bi(?: cannot| can't| could not| couldn't| am unable to|'m unable to| am not able to) "
    r"(?:answer|provide|find|determine|access|say|tell|browse)"
    r"|\b(?:not enough|insufficient) (?:information|context)"
    r"|\bas an ai\b|\bcannot be (?:determined|answered)|\b(?:question|it) is (?:unclear|not clear)"
)


class Wording(NamedTuple):
    plain: str
    words: frozenset[str]
    numbers: tuple[str, ...]
    names: frozenset[str]
    negated: bool
    declines: bool
    # Set if the whole text is one.
    quantity: Quantity | None
    formula: str | None


def _number(text: str, times: str | None) -> str:
    text = text.replace(",", "")
    if times or "e" in text:
        text = f"{Decimal(text).scaleb(_POWERS[times]):f}"
    return (text.rstrip("0").rstrip(".") if "." in text else text).lstrip("0") or "0"


def _in_digits(spelled: re.Match[str]) -> str:
    return str(sum(_NUMERALS[word] for word in spelled.groups() if word))


def _stem(token: str) -> str:
    word = token.partition("'")[0]
    return word.removesuffix("s") if len(word) > 3 and word not in _FILLER else word


def wording(text: str) -> Wording:
    text = text[:MAX_LENGTH].strip()
    quantity, symbols = read_quantity(text), formula(text)
    text = _INITIALS.sub(lambda match: match[0].replace(".", ""), without_latex(text).strip())
    text = _LETTER.sub(lambda match: f" letter{match[0][-1].lower()}", text)
    text = text.replace("’", "'").replace("−", "-")
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    plain = " ".join(text.casefold().split())
    words, numbers, negated = set(), [], False
    for match in _TOKEN.finditer(_SPELLED.sub(_in_digits, plain)):
        token = _SYNONYMS.get(match[0], match[0])
        if match["top"]:
            numbers.append(_number(f"{int(match['top']) / int(match['bottom']):.12g}", None))
        elif match["number"]:
            numbers.append(_number(match["number"], match["times"]))
            if match["half"]:
                numbers.append(f"{match['half']}m")
        elif token in _NEGATIONS or token.endswith("n't"):
            negated = True
            words.add("not")
        elif (word := _stem(token)) not in _FILLER:
            words.add(word)
    names = frozenset(_stem(name.casefold()) for name in _NAME.findall(text)) & words
    declines = bool(_DECLINES.search(plain, 0, OPENING))
    return Wording(
        plain, frozenset(words.union(numbers)), tuple(numbers), names, negated, declines, quantity, symbols
    )


def _conflict(one: Wording, other: Wording, task: Wording) -> bool:
    # In long answers that differ anyway, a "not" may belong to any aside.
    if one.negated != other.negated and min(len(one.words - other.words), len(other.words - one.words)) <= 2:
        return True
    # With no words to say which is which, order matters: (1, 2) is not (2, 1).
    if one.words == other.words == set(one.numbers):
        return one.numbers != other.numbers
    mine, theirs = one.words - other.words - task.words, other.words - one.words - task.words
    if mine.intersection(one.numbers) and theirs.intersection(other.numbers):
        return True
    if len(mine) == len(theirs) == 1 and len(one.words) <= SHORT:
        # The same start is another form or spelling of one word.
        return min(mine)[:4] != min(theirs)[:4]
    return bool(mine & one.names and theirs & other.names and len(mine) + len(theirs) <= SWAP)


def similarity(one: Wording, other: Wording, task: Wording) -> float:
    """From 0 for different answers to 1 when one says all that the other does."""
    # Declining twice is not agreeing on an answer.
    if one.declines or other.declines:
        return 0.0
    if one.plain == other.plain:
        return 1.0
    # Options may be shuffled, or of the model's own making, so what one says counts before its letter.
    options = [_OPTION.fullmatch(each.plain) for each in (one, other)]
    if options[0] and options[1] and options[0][2] == options[1][2] and ")" in (options[0][1], options[1][1]):
        return 1.0
    if one.quantity and other.quantity:
        return float(same_value(one.quantity, other.quantity))
    # Words would miss the operators, and their order.
    if (one.formula or other.formula) and all(each.formula or each.quantity for each in (one, other)):
        return float(one.formula == other.formula)
    if _conflict(one, other, task):
        return 0.0
    # Words that repeat the task are no part of the answer, unless they are all there is.
    mine, theirs = one.words - task.words, other.words - task.words
    if not mine or not theirs:
        mine, theirs = one.words, other.words
    if not mine or not theirs:
        return float(one.plain.strip(".!") == other.plain.strip(".!"))
    return len(mine & theirs) / min(len(mine), len(theirs))
