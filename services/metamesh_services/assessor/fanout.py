"""Finds the same job asked for several things, as in "get the weather in Oslo, Lima and Accra"."""

import re
from dataclasses import dataclass
from itertools import pairwise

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
    words: str
    subtasks: list[str]
    certainty: float


def fanout(job: Clause, clauses: list[Clause]) -> Fanout | None:
    text = job.quote()[:_CONTEXT]
    items = [clause.item for clause in clauses if clause.listed and clause is not job]
    spread = re.search(r"\b(?:each|these|following|all)\b", text)
    if len(items) > 1 and spread and not job.listed and not _TOGETHER.search(text.lower()):
        return Fanout("a list", [f"{text}: {item}" for item in items], 0.75)
    whole = "\n".join(dict.fromkeys(clause.line[: 4 * _CONTEXT] for clause in clauses))[: 4 * _CONTEXT]
    each = _EACH.search(whole.lower())
    if " and " in text and (found := _in_a_list(job, text, bool(each))):
        return found
    if named := _FOR_EACH.search(whole):
        return Fanout("for each", [f"{text}: {thing}" for thing in _SEPARATOR.split(named[1])], 0.75)
    if found := _said_again(job, text) or _repeated_phrase(job):
        return found
    if (marker := each or _DISTRIBUTES.search(whole.lower())) and (cases := _numbered_cases(whole)):
        return Fanout(marker[0], [f"{text[:150]}: {case}" for case in cases], 0.7)
    if each and (cases := _announced_cases(job, clauses)):
        return Fanout(each[0], [f"{text[:150]}: {case}" for case in cases], 0.6)
    return None


def _in_a_list(job: Clause, text: str, said_so: bool) -> Fanout | None:
    for pattern in (_NUMBERED, *_LISTS):
        for found in pattern.finditer(text):
            start, end = text[: found.start()].removesuffix("both "), text[found.end() :]
            things = _SEPARATOR.split(found[0])
            before = start.split()[-1:] or [""]
            # A pair with no preposition is as likely one title, as in "who wrote Pride and Prejudice".
            title = (
                len(things) == 2 and before[0] not in PREPOSITIONS and (not job.verb or " " in start.strip())
            )
            one_piece = (job.verb in MAKING_VERBS and before != ["for"]) or job.verb in ("send", "invite")
            if said_so or not (title or one_piece or _TOGETHER.search(start.lower())):
                return Fanout(
                    found[0], [f"{start}{thing}{end}" for thing in things], 0.75 if said_so else 0.65
                )
    if (objects := _OBJECTS.match(text)) and PREPOSITIONS.isdisjoint(job.words):
        verb = text[: objects.start(1)]
        return Fanout(objects[1], [verb + thing for thing in _SEPARATOR.split(objects[1])], 0.65)
    return None


def _said_again(job: Clause, text: str) -> Fanout | None:
    first, *others = _AGAIN.split(text)
    if not others or not (marker := _AGAIN.search(text)):
        return None
    subtasks = [first]
    for other in others:
        opening = f" {other.split()[0]} "
        subtasks.append(f"{first[: first.index(opening)] if opening in first else job.quote(0, 1)} {other}")
    return Fanout(marker[0].strip(", ") or "another", subtasks, 0.7)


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
            subtasks = [job.quote(0, join), f"{job.quote(0, start)} {job.quote(again)}"]
            return Fanout(job.quote(join, again + size), subtasks, 0.65)
    return None


def _numbered_cases(text: str) -> list[str]:
    """As in "the first has ..., and the second has ..."."""
    starts: dict[str, int] = {}
    for found in _ORDINAL.finditer(text):
        starts.setdefault(found[1], found.start())
    if len(starts) < 2 or next(iter(starts)) != "first":
        return []
    edges = [*starts.values(), len(text)]
    cases = (text[start:stop].split(". ")[0] for start, stop in pairwise(edges))
    return [case.strip().removesuffix(" and").rstrip(",.") for case in cases]


def _announced_cases(job: Clause, clauses: list[Clause]) -> list[str]:
    others = [clause.quote() for clause in clauses if clause.sentence > job.sentence]
    if len(others) > 1:
        return others
    text = others[0] if others else job.quote()[:_CONTEXT].partition(":")[2] or job.quote()
    cases = [case.strip() for case in re.split(r"; |,? and ", text[:_CONTEXT])]
    return cases if len(cases) > 1 else []
