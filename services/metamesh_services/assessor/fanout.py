"""Finds the same job asked for several things, as in "get the weather in Oslo, Lima and Accra"."""

import re
from dataclasses import dataclass

from metamesh_services.assessor.clauses import Clause
from metamesh_services.assessor.english import MAKING_VERBS, PREPOSITIONS, words

_CAPITALISED = r"[A-Z][\w.&'-]{0,40}+"
_NAME = rf"""(?:the )?(?:{_CAPITALISED}(?: {_CAPITALISED}){{0,3}}+|'[^']{{1,60}}+'|"[^"]{{1,60}}+")"""
_CODED = r"[\w/-]{0,40}[./\d_][\w./-]{0,40}+"
_AFTER_PREPOSITION = r"(?:(?<= for )|(?<= in )|(?<= to )|(?<=into )|(?<= on )|(?<= of ))"
_PHRASE = r"(?!and )[\w./-]{1,40}+(?: (?!and )[\w./-]{1,40}+){0,3}"
_WORD = r"(?:the )?[\w./-]{1,40}+"
# As in "10 USD to EUR".
_AMOUNT = r"\d\S{0,20}+ \w{1,30}+ (?:to|into|in) \w{1,30}+"
_LISTS = tuple(
    re.compile(rf"{start}{item}(?:, {item}){{{least},20}}+,? and {item}")
    for start, item, least in (
        ("(?<= )", _AMOUNT, 0),
        ("(?<= )", _NAME, 0),
        ("(?<= )", _CODED, 1),
        (_AFTER_PREPOSITION, _CODED, 0),
        (_AFTER_PREPOSITION, _WORD, 1),
        (r"(?<= for )", rf"(?:the|an?) {_PHRASE}", 1),
    )
)
# As in "ticket 101 and ticket 102".
_LABEL = r"(?:[A-Z]|#?\d[\w.-]{0,20}+)(?![\w'])"
_NUMBERED = re.compile(
    rf"(?<= )([A-Za-z]{{2,20}}+) {_LABEL}(?:, \1 {_LABEL}){{0,20}}+,? and \1 {_LABEL}(?=$| (?:for|in|from) )"
)
# A list of objects is several jobs only after a verb that takes each in turn.
_OBJECTS = re.compile(
    r"(?i:run|test|benchmark|profile|audit|research|lint|ping|scan|restart) "
    rf"({_PHRASE}(?:, {_PHRASE}){{1,20}}+,? and {_PHRASE})$"
)
_FOR_EACH = re.compile(
    rf"\b[Ff]or each of (?:the |these )?(?:\w{{1,30}}s:? )?({_WORD}(?:, {_WORD}){{0,20}}?,? and {_WORD})"
)
_SEPARATOR = re.compile(r",? and |, ")
_CASES = re.compile(r"; |,? and ")
# These make one job of several things.
_TOGETHER = re.compile(
    r"\b(?:between|compar\w+|contrast|differen(?:ce|ces|t from)|similarit\w+|versus|vs|combin\w+|merge|sum"
    r"|common|together|relat\w+|among|includ\w+|such as|like|contain\w*|with|using|about|average|gcd|lcm"
    r"|except|exclud\w+|covering|named|called|concatenate|join|total|mean|median|sort|product|sides?)\b"
)
_SEVERAL = r"(?:two|three|four|five|six|several)"
_EACH = re.compile(
    r"\b(?:respectively|separately|in parallel|simultaneously|concurrently|independently"
    rf"|each of (?:the following|these)|{_SEVERAL} (?:different|separate|independent) \w+"
    rf"|for (?:{_SEVERAL}|the following|these) \w+s(?=:|$))"
)
_DISTRIBUTES = re.compile(rf"\b(?:(?:for|of|in) (?:each|both)|(?<!the ){_SEVERAL}(?: \w+){{0,2}} \w+s)\b")
_ORDINAL = re.compile(r"\b(?:[Ff]or |[Ii]n )?[Tt]he (first|second|third|fourth|fifth|other)\b")
# The verb is left out the second time.
_AGAIN = re.compile(
    r"(?:,? and also|, also|,? as well as|,? and then) (?=(?:for|in|at|the|an?|with) )"
    r"|(?:,|,? and) (?=another (?:one )?(?:with|for|of|in|at) )"
)
_CONTEXT = 600
_REPEATED = words("for in at on from of with")


@dataclass(frozen=True, slots=True)
class Fanout:
    """`edges` are the offsets in the task's text at which each case starts, and at which the last ends."""

    words: str
    edges: list[int]
    certainty: float


def fanout(job: Clause, clauses: list[Clause]) -> Fanout | None:
    text = job.quote()[:_CONTEXT]
    items = [clause for clause in clauses if clause.listed and clause is not job]
    spread = re.search(r"\b(?:each|these|following|all)\b", text)
    if len(items) > 1 and spread and not job.listed and not _TOGETHER.search(text.lower()):
        return Fanout("a list", [*(c.start for c in items), items[-1].offset + len(items[-1].line)], 0.75)
    # With pasted material blanked out, offsets in this are offsets in the task.
    whole = ""
    for offset, line in {c.offset: c.line for c in clauses if c.offset < 4 * _CONTEXT}.items():
        whole = whole.ljust(offset, "\n") + line[: 4 * _CONTEXT]
    each = _EACH.search(whole.lower())
    if " and " in text and (found := _in_a_list(job, text, bool(each))):
        return found
    if named := _FOR_EACH.search(whole):
        return Fanout("for each", _edges(named[1], named.start(1)), 0.75)
    if found := _said_again(job, text) or _repeated_phrase(job):
        return found
    if (marker := each or _DISTRIBUTES.search(whole.lower())) and (edges := _numbered_cases(whole)):
        return Fanout(marker[0], edges, 0.7)
    return Fanout(each[0], edges, 0.6) if each and len(edges := _announced_cases(job, clauses)) > 2 else None


def _edges(cases: str, offset: int, separator: re.Pattern[str] = _SEPARATOR) -> list[int]:
    return [offset + at for at in (0, *(found.start() for found in separator.finditer(cases)), len(cases))]


def _in_a_list(job: Clause, text: str, said_so: bool) -> Fanout | None:
    for pattern in (_NUMBERED, *_LISTS):
        for found in pattern.finditer(text):
            start = text[: found.start()].removesuffix("both ")
            edges = _edges(found[0], job.place() + found.start())
            before = start.split()[-1:] or [""]
            # A pair with no preposition is as likely one title, as in "who wrote Pride and Prejudice".
            title = (
                len(edges) == 3 and before[0] not in PREPOSITIONS and (not job.verb or " " in start.strip())
            )
            one_piece = (job.verb in MAKING_VERBS and before != ["for"]) or job.verb in ("send", "invite")
            if said_so or not (title or one_piece or _TOGETHER.search(start.lower())):
                return Fanout(found[0], edges, 0.75 if said_so else 0.65)
    if (objects := _OBJECTS.match(text)) and PREPOSITIONS.isdisjoint(job.words):
        return Fanout(objects[1], _edges(objects[1], job.place() + objects.start(1)), 0.65)
    return None


def _said_again(job: Clause, text: str) -> Fanout | None:
    if not (marker := _AGAIN.search(text)):
        return None
    # The cases share what comes before the word with which the second one starts over, or else the verb.
    shared = text.find(f" {text[marker.end() :].split()[0]} ", 0, marker.start()) + 1 or text.find(" ") + 1
    edges = _edges(job.quote()[shared:], job.place() + shared, _AGAIN)
    return Fanout(marker[0].strip(", ") or "another", edges, 0.7) if shared < marker.start() else None


def _repeated_phrase(job: Clause) -> Fanout | None:
    """As in "the price for 2 nights in May and for 5 nights in June", where the wording starts over."""
    said = job.words[:120]
    for join in range(3, len(said) - 3):
        if said[join] != "and":
            continue
        again = join + 1
        size = 1 if said[again] in _REPEATED else 2 if said[again] in ("a", "an", "the") else 0
        opening = said[again : again + size]
        start = next((at for at in range(1, join - size) if size and said[at : at + size] == opening), None)
        if start is None or "between" in said[:join] or _TOGETHER.search(" ".join(said[:start])):
            continue
        if size == 1 or said[again + 2] in PREPOSITIONS:
            edges = [job.place(start), job.place(join), job.place() + len(job.quote())]
            return Fanout(job.quote(join, again + size), edges, 0.65)
    return None


def _numbered_cases(text: str) -> list[int]:
    """As in "the first has ..., and the second has ..."."""
    starts: dict[str, int] = {}
    for found in _ORDINAL.finditer(text):
        starts.setdefault(found[1], found.start())
    if len(starts) < 2 or next(iter(starts)) != "first":
        return []
    return [*starts.values(), f"{text}. ".index(". ", max(starts.values()))]


def _announced_cases(job: Clause, clauses: list[Clause]) -> list[int]:
    others = [clause for clause in clauses if clause.sentence > job.sentence]
    last = others[-1] if others else job
    if len(others) > 1:
        return [*(clause.start for clause in others), last.place() + len(last.quote())]
    colon = last.quote().find(": ") + 2 if not others and ": " in last.quote() else 0
    return _edges(last.quote()[colon:], last.place() + colon, _CASES)
