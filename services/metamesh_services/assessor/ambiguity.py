"""Finds a request whose intent or target is missing, and the question that would supply it."""

from dataclasses import dataclass
from itertools import pairwise

from metamesh_services.assessor.clauses import Clause
from metamesh_services.assessor.english import (
    COURTESIES,
    DESTROYING_VERBS,
    FUNCTION_WORDS,
    GERUNDS,
    PREPOSITIONS,
    VERBS,
    with_plurals,
    words,
)

_STAND_INS = words("it them this that these those they everything something anything stuff whatever")
# Nouns that name no one thing until more is said.
_GENERIC = with_plurals(
    """thing one bug issue problem error file code other rest change task item value setting part
    bit mess data record"""
)
# These are things, but too wide to be improved with nothing more said.
_WIDE = with_plurals(
    "app application site website page product project system design performance quality ui ux"
)
_BETTERS = words(
    "improve optimize optimise enhance polish better nicer faster prettier cleaner good fix modern"
)
_EMPTY = words(
    """better faster nicer prettier cleaner simpler shorter longer good nice right properly correctly asap
    quickly soon usual same old new bad wrong broken work works working worked failing fails failed help
    thanks thank today yesterday earlier last time needful care deal go ahead going happened happening know
    discussed talked said mentioned way somehow else pls plz ok okay hi hey need needs want little few
    unused unnecessary extra previous following rid fixed done think mean look looks seems weird urgent
    continue proceed , ; : - ( )"""
)
_POINTS_AHEAD = words("following below attached")
_IDIOMS = (["kill", "it"], ["make", "it"], ["take", "it"])
_MAX_WORDS = 14


@dataclass(frozen=True, slots=True)
class Unclear:
    score: float
    words: list[str]
    question: str


def unclear(clauses: list[Clause], has_context: bool) -> Unclear | None:
    """`has_context` says that pasted material or earlier turns may hold what the request refers to."""
    if not clauses:
        return Unclear(1.0, [], "The task is empty. What would you like done?")
    if has_context or sum(len(clause.words) for clause in clauses[: _MAX_WORDS + 1]) > _MAX_WORDS:
        return None
    first = clauses[0]
    said = [word for clause in clauses for word in clause.words[bool(clause.verb) :]]
    # Asking would cost more than a harmless look, and "all files" does say which.
    looks = any(clause.verb in ("list", "show", "count", "print", "display") for clause in clauses)
    if (looks and not _GENERIC.isdisjoint(said)) or (looks and len(clauses) > 1):
        return None
    generic = frozenset() if "all" in said else _GENERIC
    if any(not _BETTERS.isdisjoint(clause.words) for clause in clauses):
        generic |= _WIDE | _BETTERS - _EMPTY
    vague = [word for word in said if word in _STAND_INS or word in generic]
    content = [w for w in said if not (w in FUNCTION_WORDS or w in _EMPTY or w in vague)]
    if not first.verb or "i" in first.link:
        # A question or a remark is unclear only if it points at something, as "it" does and "an item" not.
        points = any(
            b in vague and (b in _STAND_INS or a not in ("a", "an")) for a, b in pairwise(["", *said])
        )
        if vague and points:
            content = [word for word in content if word not in VERBS and word not in GERUNDS]
        elif (
            first.mood == "question" or vague or {"you", "no"} & {*said} or COURTESIES & {*first.link, *said}
        ):
            return None
    if not content and first.words[1:3] != ["me", "something"] and not {"yourself", "time"} & {*said[:3]}:
        return Unclear(0.9, vague or [first.quote()], _question(clauses, vague))
    if len(clauses) == 1 and first.verb and _dangles(first.words):
        return Unclear(0.7, [first.words[1]], _question(clauses, [first.words[1]]))
    last = clauses[-1].words
    if len(clauses) == 1 and first.verb and last[-1] == ":" and not _POINTS_AHEAD.isdisjoint(last):
        return Unclear(
            0.7, [first.quote()], "Nothing follows the request. Could you paste what it refers to?"
        )
    return None


def _dangles(said: list[str]) -> bool:
    """A pronoun object with nothing before it to refer to, as in "send it to Maria"."""
    if len(said) < 3 or said[1] not in ("it", "them", "this", "that", "these", "those"):
        return False
    spelled_out = said[:2] in _IDIOMS or ":" in said or any(word[0] in "\"'`“" for word in said)
    return not spelled_out and (said[2] in PREPOSITIONS or said[2] in ("up", "out", "over", "back"))


def _question(clauses: list[Clause], vague: list[str]) -> str:
    verb = next((clause.verb for clause in clauses if clause.verb), None)
    word = vague[0] if vague else None
    if word is None:
        return f"What exactly should I {verb or 'do'}, and what result do you expect?"
    which = f'What does "{word}" refer to?' if word in _STAND_INS else f"Which {word} do you mean?"
    if verb in DESTROYING_VERBS:
        return f"{which} Please name exactly what to {verb}, and where, as it may not be recoverable."
    if verb in ("fix", "debug", "repair", "resolve") or verb is None:
        return f"{which} Please say where it is, what happens now, and what should happen instead."
    return f"{which} Please name it, and say what result you expect."
