"""Confident claims that nothing in the workspace's findings supports. This compares words, not meaning."""

import re
from collections.abc import Iterable, Iterator

from metamesh.events import Workspace
from metamesh_services.critic.flaw import Flaw, Severity
from metamesh_services.critic.passages import Passage

# With this much stated confidence, every sentence of the answer is a confident one.
CONFIDENT = 0.8
# A claim is supported when the findings hold this share of its words, and all its figures and names.
SUPPORTED = 0.4
MAX_SENTENCES = 500

_SENTENCE = re.compile(r"(?<=[.!?])\s++|\n")
_CERTAIN = re.compile(
    r"\b(?:definite?ly|definitively|certainly|undoubtedly|unquestionably|indisputabl[ey]|undeniabl[ey]"
    r"|absolutely|conclusively|guarantee[ds]?|prove[nsd]"
    r"|(?:without|beyond|no) (?:a |any )?(?:doubt|question)"
    r"|(?:100% |completely |am |'m |is |for )(?:certain|sure|confident)|(?:a|established|known) fact"
    r"|(?:can|have) confirm(?:ed)?|have verified|studies show|research shows|clearly|obviously)\b",
    re.I,
)
_HEDGED = re.compile(
    r"\b(?:(?-i:may)|might|could|perhaps|possibly|probably|likely|seems?|appears?|unclear|unsure"
    r"|unknown|think|guess|if|whether|assum\w{1,4}"
    r"|(?:not|cannot|\w{1,6}n['’]t) (?:\w{1,12} ){0,2}"
    r"(?:sure|certain|confirm|guarantee|prove|know|say|find|verify|definit)\w{0,6}"
    r"|no (?:evidence|guarantee))\b",
    re.I,
)
_COURTESY = re.compile(
    r"\b(?:help|happy|glad|welcome|let me|here (?:is|are)|here's|you're right|I(?:'ll| will))\b", re.I
)
_NEGATION = re.compile(r"\b(?:not|never|no|none|without|cannot)\b|n['’]t\b", re.I)
_DENIAL = re.compile(r"(?:\bnot|\bnever|\bcannot|n['’]t) (?:(?:be|been|an?|the) )?(?!only|just)(\w++)", re.I)
_NOT_THE_ANSWER = re.compile(r"uncertain|confiden|reason|thought|thinking|rationale|caveat", re.I)
_WORD = re.compile(r"\d[\d,]*+(?:\.\d++)?|[^\W\d_]++")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "the and for that this with from was were are has have had been will would its their there they "
        "you your our not but all any can does did than then which what who when where into about also "
        "very more most answer because based according findings confidence sure yes",
    )
)


def _stem(word: str) -> str:
    if word[0].isdigit():
        number = word.replace(",", "")
        return number.rstrip("0").rstrip(".") if "." in number else number
    word = word.lower()
    for ending in ("ing", "ed", "es", "s", "e"):
        if word.endswith(ending) and len(word) - len(ending) >= 3:
            return word.removesuffix(ending)[:6]
    return word[:6]


def _stems(texts: Iterable[str]) -> set[str]:
    return {_stem(word) for text in texts for word in set(_WORD.findall(text))}


def _with_roundings(stems: set[str]) -> set[str]:
    figures = [float(stem) for stem in stems if "." in stem and len(stem) < 16]
    return stems | {_stem(f"{figure:.{places}f}") for figure in figures for places in (0, 1, 2)}


def _unsupported(sentence: str, known: set[str], asked: set[str], certain: bool) -> bool:
    words = _WORD.findall(_CERTAIN.sub(" ", sentence))
    content = [w for w in words if w[0].isdigit() or (len(w) > 2 and w.lower() not in _COMMON)]
    specifics = {_stem(w) for w in content if w[0].isdigit() or (w[0].isupper() and w is not words[0])}
    if specifics - known - asked:
        return True
    # The task's own words are no support, as an answer repeats them whether or not it is right.
    claimed = set(map(_stem, content))
    new = claimed - asked or claimed
    return len(claimed) >= (2 if certain else 4) and len(new & known) < SUPPORTED * len(new)


def _denied(findings: list[str]) -> set[str]:
    """The words that the findings have only right after a "not"."""
    negated = _stems(word for text in findings for word in _DENIAL.findall(text) if word not in _COMMON)
    return negated and negated - _stems(_DENIAL.sub(" ", text) for text in findings)


def _affirms(sentence: str, denied: set[str]) -> bool:
    claim = _CERTAIN.sub(" ", sentence)
    return not _NEGATION.search(claim) and not denied.isdisjoint(_stems([claim]))


def check(
    passages: Iterable[Passage], workspace: Workspace, task: str, stated: float | None
) -> Iterator[Flaw]:
    hits = workspace.memory_hits
    remembered = map(str, hits) if isinstance(hits, list) else ()
    findings = [*(finding.content for finding in workspace.findings), *remembered]
    known = _with_roundings(_stems(findings))
    denied = _denied(findings)
    asked = _stems([task])
    confidence = workspace.confidence if stated is None else stated
    # What the agent recalled but did not show may be its support.
    unseen = isinstance(hits, int) and hits > 0 and not workspace.findings
    prose = (p.text for p in passages if p.language is None and not _NOT_THE_ANSWER.search(p.key))
    for sentence in _SENTENCE.split("\n".join(prose))[:MAX_SENTENCES]:
        sentence = sentence[:1000].strip()
        certain = bool(_CERTAIN.search(sentence))
        if not certain and ((confidence or 0) < CONFIDENT or "confiden" in sentence.lower()):
            continue
        if sentence.endswith(("?", ":")) or _HEDGED.search(sentence) or _COURTESY.search(sentence):
            continue
        if _unsupported(sentence, known, asked, certain):
            severity: Severity = "high" if certain and not unseen else "medium"
            yield Flaw(
                "unsupported_claim",
                severity,
                "A confident claim has no support in the findings",
                sentence,
                sentence,
            )
        elif certain and _affirms(sentence, denied):
            yield Flaw(
                "unsupported_claim",
                "medium",
                "A confident claim says what a finding denies",
                sentence,
                sentence,
            )
