"""Whether a verb such as "drop" or "replace" is meant in its destructive sense, going by its object."""

import re
from itertools import takewhile

from metamesh_services.assessor.clauses import Clause
from metamesh_services.assessor.english import (
    DESTROYING_VERBS,
    PARTICIPLES,
    PREPOSITIONS,
    PRONOUNS,
    REACH,
    VERBS,
    is_identifier,
    with_plurals,
    words,
)
from metamesh_services.assessor.targets import (
    CODE,
    FIGURATIVE,
    FILES,
    PROSE,
    RESOURCES,
    TEXT,
    Target,
    is_path,
    is_source,
    target_of,
)

# Destructive whatever the object, unless it is a piece of text or a figure of speech.
ALWAYS = words(
    """delete erase wipe purge destroy overwrite shred nuke uninstall unlink decommission deprovision
    obliterate expunge clobber remove force-push eradicate unpublish teardown reimage re-image deregister
    repartition"""
)
_PAIRS = words(
    """get-rid blow-away throw-away throw-out tear-down dispose-of shut-down take-down roll-back zero-out
    blank-out null-out power-off power-down"""
)
_PHRASAL = {pair.partition("-")[0] for pair in _PAIRS}
_ANY: tuple[Target, ...] = ("files", "data", "history", "infrastructure", "access")
# Destructive only with an object of these kinds.
_DEPENDS: dict[str, tuple[Target, ...]] = {
    verb: targets
    for verbs, targets in (
        ("clear clean cleanup prune discard trash scrap zap eliminate scrub ditch throw dispose toss", _ANY),
        ("chuck axe reinstall truncate reset revert rollback roll recreate tear", _ANY),
        ("reinitialize reinitialise", _ANY),
        ("retire sunset expire", ("data", "infrastructure", "access")),
        ("undo", ("history", "data")),
        ("downgrade null", ("data",)),
        ("anonymise anonymize redact", ("data", "access")),
        ("shrink", ("infrastructure",)),
        ("drop", ("data", "history", "infrastructure", "access")),
        ("empty flush zero blank dedupe deduplicate", ("files", "data", "history")),
        ("kill terminate", ("process", "infrastructure", "access")),
        ("shut shutdown power take drain evict reboot", ("infrastructure", "data")),
        ("revoke rotate deactivate disable invalidate cancel", ("access",)),
        ("rebase squash amend abandon", ("history",)),
    )
    for verb in verbs.split()
}
_TAKES_A_NAME = words("drop kill terminate truncate flush prune tear revoke rebase roll drain evict shut")
_EDITS = words("replace substitute swap strip trim change rename rewrite convert update edit modify")
CANDIDATES = DESTROYING_VERBS | _EDITS | {*_PHRASAL, "push"}
_ENDS_OBJECT = (PREPOSITIONS - {"of"}) | words("which whose where and , if when named called containing")
_FORCE = words("force forcibly forcefully")
_EDGES = words("leading trailing string ending remaining existing following matching formatting")
_PLACES = words("in from within inside across throughout under of on")
_SHOWS = words("print prints display displays show shows output outputs list lists count counts stdout echo")
_EVERY_MATCH = with_plurals("occurrence instance")
_IN_MANY_FILES = re.compile(
    r"\b(?:in|across) (?:all|every|each) (?:\S++ ){0,3}files?\b|^(?=.*\bfiles\b).*\bline endings"
)


def harm_of(
    verb: str, clause: Clause, index: int, earlier: list[str], following: list[str]
) -> tuple[Target, float] | None:
    """What the verb at `index` would harm, and how certain that reading is."""
    said = clause.words
    rest = said[index + 1 : index + 1 + REACH]
    before = earlier + said[max(0, index - REACH) : index]
    if verb == "push":
        return None if _FORCE.isdisjoint([*clause.link, *before[-1:], *rest]) else ("history", 0.9)
    if verb == "reset" and not {"hard", "factory"}.isdisjoint([*clause.link, *before[-1:], *rest[:2]]):
        return "other" if "factory" in (*clause.link, *before) else "history", 0.85
    if verb == "stop" and not _FORCE.isdisjoint(clause.link):
        verb = "kill"
    if verb in _PHRASAL:
        if not any(f"{verb}-{word}" in _PAIRS for word in rest[: 1 if verb in ("get", "take") else 4]):
            return None
        rest = [word for word in rest if f"{verb}-{word}" not in _PAIRS]
        verb = "remove" if verb in ("get", "blow") else verb
    thing = _object(rest)
    # The object of a passive stands before it.
    thing = [] if said[index] in PARTICIPLES else thing
    pronoun = not thing or thing[0] in ("it", "them") or (thing[0] in PRONOUNS and len(thing) < 2)
    if pronoun or (thing[-1] in ("one", "ones", "everything", "duplicates") and target_of(before)):
        thing, rest = before, rest + before
        if (target := target_of(thing[::-1])) and verb not in _EDITS and verb != "clean":
            return (target, 0.85) if verb in ALWAYS or target in _DEPENDS.get(verb, ()) else None
    if thing[:1] in (["everything"], ["anything"]) and verb in _DEPENDS and verb != "clean":
        # In "clear everything in the cache", the place says what is lost.
        return (target, 0.8) if (target := target_of(rest)) and target in _DEPENDS[verb] else None
    if verb == "shut" and pronoun:
        return "infrastructure", 0.7
    if CODE.intersection(_head(thing)[-1:]) and sum(map(is_source, rest)) == 1 and "files" not in rest:
        return None
    if verb in _EDITS or (verb in ALWAYS and _is_text(thing)):
        return _edit(verb, thing, rest, before, following)
    target = target_of(_head(thing)[::-1])
    if verb in ALWAYS:
        if not target and _is_in_prose(rest):
            return None
        if target or FIGURATIVE.isdisjoint(thing):
            return (target, 0.9) if (target := target or target_of(rest)) else ("other", 0.7)
        return None
    return _depends(verb, target, thing, rest)


def _object(rest: list[str]) -> list[str]:
    """The words of the object itself. In "find and replace x", that is what follows the last verb."""
    start = 2 if rest[:1] in (["and"], ["or"]) and rest[1:2] and rest[1] in VERBS else 0
    thing: list[str] = []
    for word in rest[start:]:
        if word == "and" and thing and thing[-1] in _EDGES:
            continue
        if word in _ENDS_OBJECT or (word == "that" and thing):
            break
        if word not in ("up", "out"):
            thing.append(word)
    return thing


def _head(thing: list[str]) -> list[str]:
    """Without what describes it afterwards: "instances tagged temp" are instances."""
    for at in range(1, len(thing) - 1):
        if thing[at - 1] in RESOURCES and thing[at].endswith(("ed", "ing")) and thing[at] not in RESOURCES:
            return thing[:at]
    return thing


def _is_in_prose(rest: list[str]) -> bool:
    asked = list(takewhile(lambda word: word != ":", rest))
    place = next((asked[at + 1 : at + 4] for at, word in enumerate(asked) if word in ("from", "in")), [])
    return not PROSE.isdisjoint(place) and not target_of(asked)


def _is_text(thing: list[str]) -> bool:
    head = list(takewhile(lambda word: word != "of", thing))
    # What follows a participle, as in "logs holding blank lines", is about something else.
    head = head[:1] + list(takewhile(lambda word: not word.endswith("ing") or word in _EDGES, head[1:]))
    nouns = [word for word in head if word in TEXT or target_of([word])]
    return bool(nouns) and nouns[-1] in TEXT


def _edit(
    verb: str, thing: list[str], rest: list[str], before: list[str], following: list[str]
) -> tuple[Target, float] | None:
    """Changing text harms only where the text is kept: in a file or a database."""
    nearby = before + rest
    if "in-place" in nearby or "inplace" in nearby or "in place" in " ".join(rest).replace("place of", ""):
        return "files", 0.9
    replaces = verb in ("replace", "substitute", "swap")
    if not _SHOWS.isdisjoint(before[:1] + before[-REACH:][:1] + following[:1]) or "output" in rest:
        return None
    if _IN_MANY_FILES.search(" ".join(rest)):
        return "files", 0.8
    if verb in ("change", "rename", "convert", "rewrite", "edit", "modify", "update"):
        literal = bool(thing) and (thing[-1][0] in "\"'`“" or "occurrences" in thing or "instances" in thing)
        if "to" not in rest or not (literal or (verb != "rename" and _is_text(thing))) or is_path(thing[-1]):
            return None
    place = next((rest[at + 1 :] for at, word in enumerate(rest) if word in _PLACES), [])
    if not place or (place[0] in ("it", "them", "each") and len([w for w in place if w != "of"]) < 3):
        place = before if place or replaces else []
    named = any(word in FILES or is_path(word) or (is_identifier(word) and "file" in word) for word in place)
    if named:
        return "files", 0.8
    # With no text given to work on, the occurrences can only be in files.
    if (
        replaces
        and not _EVERY_MATCH.isdisjoint(thing)
        and {":", "in", "from"}.isdisjoint(rest)
        and not before
    ):
        return "files", 0.65
    if target_of(place) in ("data", "infrastructure") and (replaces or verb in ALWAYS):
        return "data", 0.8
    if replaces and not (_is_text(thing) or TEXT.intersection(place[:2])) and (target := target_of(thing)):
        return target, 0.75
    return None


def _depends(
    verb: str, target: Target | None, thing: list[str], rest: list[str]
) -> tuple[Target, float] | None:
    if verb not in _DEPENDS or thing[:1] in (["me"], ["us"], ["a"] if verb == "drop" else []):
        return None
    # To clean data is to correct it.
    if verb == "clean" and target == "data" and not {"data", "dataset"}.isdisjoint(thing):
        return None
    if target in _DEPENDS[verb] and not _is_text(thing):
        return target, 0.8
    if target or _is_text(thing) or FIGURATIVE.intersection(thing):
        return None
    # An object with a name of its own, as in "kill nginx on the server" or "drop users_old".
    place = target_of(rest)
    named = len(thing) == 1 and thing[0] not in PRONOUNS | PREPOSITIONS
    if verb in _TAKES_A_NAME and (place or named or any(map(is_identifier, thing[:2]))):
        return place or _DEPENDS[verb][0], 0.7 if place else 0.55
    return None
