"""What changed between two profiles, in a person's words.

Features are ranked by how far they moved, like with like. When an answer shrinks to a word every feature
moves, so those that a reader would notice first (length, steps, layout) count for more than punctuation,
and hashed ones for least. The figures are geometric means, and so typical values.
"""

from collections.abc import Callable

import numpy as np

from metamesh.events.features import COUNTS, FEATURES, RATES, STEPS
from metamesh_services.watchdog.runs.fingerprint import RUN_FEATURES, RunProfile
from metamesh_services.watchdog.series.profile import Profile

MAX_CLAUSES = 3
# A feature is left out if it moved by less than this share of the one that moved most.
MIN_SHARE = 0.4
# Under this typical count a thing is as good as absent, and over the next it is usual.
ABSENT, USUAL = 0.05, 0.5

Wording = Callable[[float, float], str]


def _about(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}" if number >= 3 else f"{number:.1f}".removesuffix(".0")


def _figures(unit: str) -> Wording:
    def word(before: float, after: float) -> str:
        if _about(before) == _about(after):
            return f"have slightly {'more' if after > before else 'fewer'} {unit}"
        return f"went from about {_about(before)} {unit} to {_about(after)}"

    return word


def _either(less: str, more: str) -> Wording:
    return lambda before, after: more if after > before else less


def _amount(verb: str, things: str, less: str = "fewer") -> Wording:
    def word(before: float, after: float) -> str:
        if after < ABSENT and before > USUAL:
            return f"no longer {verb} {things}"
        if before < ABSENT and after > USUAL:
            return f"now {verb} {things}"
        return f"{verb} {'more' if after > before else less} {things}"

    return word


def _steps(before: float, after: float) -> str:
    if after < ABSENT and before > USUAL:
        return "no longer show their steps"
    return _amount("show", "numbered steps")(before, after)


def _just(clause: str) -> Wording:
    return _either(clause, clause)


_PLAIN = ("spaces", "digits", "commas", "colons", "apostrophes", "backticks", "backslashes", "dashes")
_WORDINGS: dict[str, Wording] = {
    name: _amount("have", name) for name in (*_PLAIN, "paragraphs", "headings")
} | {
    "length": _figures("characters"),
    "lines": _amount("have", "line breaks"),
    "bullets": _amount("use", "bullet points"),
    "numbered": _steps,
    "bold": _amount("use", "bold text", "less"),
    "fences": _amount("use", "code fences"),
    "indents": _amount("have", "indented lines"),
    "padding": _amount("have", "stray white space", "less"),
    "sentence_length": _either("have shorter sentences", "have longer sentences"),
    "json_fields": _amount("have", "JSON fields"),
    "json_depth": _either("are less often JSON, or flatter", "are more often JSON, or deeper"),
    "json_numbers": _amount("have", "numbers and booleans in their JSON"),
    "capitals": _amount("have", "capital letters"),
    "stops": _amount("have", "full stops"),
    "quotes": _amount("have", "quotation marks"),
    "brackets": _amount("have", "parentheses"),
    "braces": _amount("have", "brackets and braces"),
    "equals": _amount("have", "equals signs"),
    "operators": _amount("have", "mathematical signs"),
    "dollars": _amount("have", "dollar signs"),
    "exclamations": _amount("have", "exclamation marks"),
    "questions": _amount("ask", "questions"),
    "foreign": _amount("have", "characters outside ASCII"),
    "opening": _just("open differently"),
    "closing": _just("close differently"),
    "json_keys": _just("have other JSON keys"),
    "words": _just("favour other words"),
    "steps": _figures("steps"),
    "errors": _amount("meet", "tool errors"),
    "different_tools": _either("use a narrower range of tools", "use a wider range of tools"),
    "repeats": _either("call the same tool again less often", "call the same tool again more often"),
    "tools": _just("favour other tools"),
}
_PROMINENCE = (
    dict.fromkeys((*COUNTS, "errors"), 1.0)
    | dict.fromkeys((*RATES, "padding", "sentence_length", "different_tools", "repeats"), 0.6)
    | {"length": 2.0, "steps": 2.0, "numbered": 2.0}
)
_HASHED_PROMINENCE = 0.5
# Each says much the same as another, and is left out once that one is said.
_IMPLIED_BY = {
    "lines": "length",
    "paragraphs": "length",
    "sentence_length": "length",
    "spaces": "length",
    "json_depth": "json_fields",
    "json_fields": "json_depth",
    "backticks": "fences",
    "different_tools": "steps",
}


# A chart's title for each feature whose name alone would not say what is counted.
_TITLES = {name: f"{name.capitalize()} per 1,000 bytes" for name in RATES} | {
    "length": "Characters",
    "lines": "Line breaks",
    "bullets": "Bullet points",
    "numbered": "Numbered steps",
    "bold": "Passages in bold",
    "fences": "Code fences",
    "indents": "Indented lines",
    "padding": "Stray white space",
    "json_fields": "JSON fields",
    "json_depth": "JSON depth",
    "json_numbers": "Numbers and booleans in JSON",
    "stops": "Full stops per 1,000 bytes",
    "foreign": "Non-ASCII bytes per 1,000",
    "errors": "Tool errors",
    "repeats": "Repeated tool calls",
}


def _moved_most(before: Profile, after: Profile) -> list[tuple[str, float, float]]:
    """The features to name, each with its typical value before and after."""
    names, steps = (RUN_FEATURES, 2 * STEPS) if isinstance(before, RunProfile) else (FEATURES, STEPS)
    if not (both := before.compare(after)):
        return []
    scores: dict[str, float] = {}
    for name, effect in zip(names, np.abs(both.effects).tolist(), strict=True):
        scores[name] = max(scores.get(name, 0.0), effect * _PROMINENCE.get(name, _HASHED_PROMINENCE))
    if not (most := max(scores.values())):
        return []

    old, new = (2 ** (levels / steps) - 1 for levels in (both.before, both.after))
    said: list[str] = []
    for name in sorted(scores, key=scores.__getitem__, reverse=True):
        if scores[name] >= MIN_SHARE * most and _IMPLIED_BY.get(name) not in said:
            said.append(name)
    return [
        (names[at], float(old[at]), float(new[at])) for at in sorted(map(names.index, said[:MAX_CLAUSES]))
    ]


def describe(before: Profile, after: Profile) -> str:
    """Such as: Answers went from about 530 characters to 4, and no longer show their steps."""
    subject = "Runs" if isinstance(before, RunProfile) else "Answers"
    if not before.compare(after):
        return f"{subject} are now to other kinds of task, so there is nothing to compare them with."
    if not (moved := _moved_most(before, after)):
        return f"{subject} are as they were."
    *first, last = [_WORDINGS[name](old, new) for name, old, new in moved]
    return f"{subject} {', '.join([*first, f'and {last}']) if first else last}."


def _rounded(number: float) -> float:
    """To the same digits as the summary."""
    return float(_about(number).replace(",", ""))


def figures(before: Profile, after: Profile) -> list[dict[str, str | float]]:
    """The features that `describe` names, for a chart. Hashed ones are left out, as they have no size."""
    return [
        {
            "name": name,
            "title": _TITLES.get(name, name.replace("_", " ").capitalize()),
            "before": _rounded(old),
            "after": _rounded(new),
        }
        for name, old, new in _moved_most(before, after)
        if name in _PROMINENCE
    ]
