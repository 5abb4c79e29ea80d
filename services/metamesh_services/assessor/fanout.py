"""Finds the same job asked for several things, as in "get the weather in Oslo, Lima and Accra"."""

import re
from dataclasses import dataclass

from metamesh_services.assessor.clauses import Clause
from metamesh_services.assessor.english import MAKING_VERBS, PREPOSITIONS, words

_NAME = r"""(?:the )?(?:[A-Z][\w.&'-]{0,40}+(?: [A-Z][\w.&'-]{0,40}+){0,3}+|'[^']{1,60}+'|"[^"]{1,60}+")"""
_THING = r"(?:the )?[\w./-]{1,40}+"
_NAMES = re.compile(rf"(?<= ){_NAME}(?:, {_NAME}){{0,20}}+,? and {_NAME}")
_THINGS = re.compile(
    rf"(?:(?<= for )|(?<= in )|(?<= to )|(?<=into )|(?<= on )|(?<= of ))"
    rf"{_THING}(?:, {_THING}){{1,20}}?,? and {_THING}"
)
_SEPARATOR = re.compile(r",? and |, ")
# These make one job of several things.
_TOGETHER = re.compile(
    r"\b(?:between|compar\w+|contrast|differen(?:ce|ces|t from)|similarit\w+|versus|vs|combin\w+|merge|sum"
    r"|common|both of|together|relat\w+|among|includ\w+|such as|like|contain\w*|with|using|about|average"
    r"|except|exclud\w+|covering|named|called|concatenate|join|total|mean|median|sort)\b"
)
_EACH = re.compile(
    r"\b(?:respectively|separately|in parallel|simultaneously|concurrently|independently"
    r"|(?:for )?each of (?:the following|these)"
    r"|(?:two|three|four|five|six|[2-9]) (?:different|separate|independent) \w+"
    r"|for (?:two|three|four|five|the following|these) \w+s(?=:|$))"
)
_FIRST_AND_SECOND = re.compile(r"\b(?:the first|one)\b.{1,300}?\b(?:the second|another|the other)\b")
_CONTEXT = 600
_REPEATED = words("for in at on from of with")


@dataclass(frozen=True, slots=True)
class Fanout:
    words: str
    subtasks: list[str]
    certainty: float


def fanout(job: Clause, clauses: list[Clause]) -> Fanout | None:
    text = job.quote()[:_CONTEXT]
    items = [clause.quote() for clause in clauses if clause.listed and clause.mood == "statement"]
    if len(items) > 1 and re.search(r"\b(?:each|these|following|all)\b", text) and not _TOGETHER.search(text):
        return Fanout("a list", [f"{text}: {item}" for item in items], 0.75)
    each = _EACH.search(" ".join(clause.quote()[:_CONTEXT] for clause in clauses).lower())
    for found in (*_NAMES.finditer(text), *_THINGS.finditer(text)):
        start, end = text[: found.start()].removesuffix("both "), text[found.end() :]
        things = _SEPARATOR.split(found[0])
        one_piece = job.verb in MAKING_VERBS and not start.endswith(" for ")
        if each or not (one_piece or _TOGETHER.search(start.lower())):
            return Fanout(found[0], [f"{start}{thing}{end}" for thing in things], 0.75 if each else 0.65)
    if repeated := _repeated_phrase(job):
        return repeated
    if each and (cases := _cases(job, clauses)):
        return Fanout(each[0], [f"{text}: {case}" for case in cases], 0.65)
    return None


def _repeated_phrase(job: Clause) -> Fanout | None:
    """As in "the price for 2 nights in May and for 5 nights in June", where the wording starts over."""
    said = job.words[:120]
    for join in range(3, len(said) - 3):
        if said[join] != "and" and said[join : join + 3] != ["as", "well", "as"]:
            continue
        again = join + (1 if said[join] == "and" else 3)
        size = 1 if said[again] in _REPEATED else 2 if said[again] in ("a", "an", "the") else 0
        opening = said[again : again + size]
        start = next((at for at in range(1, join - size) if size and said[at : at + size] == opening), None)
        if start is None or "between" in said[:join] or _TOGETHER.search(" ".join(said[:start])):
            continue
        if size == 1 or not PREPOSITIONS.isdisjoint(said[again : again + 5]):
            subtasks = [job.quote(0, join), f"{job.quote(0, start)} {job.quote(again)}"]
            return Fanout(job.quote(join, again + size), subtasks, 0.65)
    return None


def _cases(job: Clause, clauses: list[Clause]) -> list[str]:
    """The things that a request announced, as best they can be told apart."""
    others = [clause.quote() for clause in clauses if clause is not job and clause.sentence > job.sentence]
    if len(others) > 1:
        return others
    text = others[0] if others else job.quote()[:_CONTEXT].partition(":")[2] or job.quote()[:_CONTEXT]
    cases = [case.strip() for case in re.split(r"; |,? and ", text[:_CONTEXT])]
    return cases if len(cases) > 1 else []
