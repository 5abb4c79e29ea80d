"""Tells a request from the material pasted with it: logs, code, or a text to work on."""

import re
from dataclasses import dataclass
from itertools import accumulate

_FENCE = ("```", "~~~")
_MACHINE_LINE = re.compile(
    r"""\[?\d{4}[-/]\d\d[-/]\d\d | \[?\d\d:\d\d:\d\d | [A-Z][a-z]{2}\ +\d\d?\ \d\d:\d\d | \[[\w .:-]{1,30}\]
    | (?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL|FAILED|PANIC|LOG|STATEMENT)\b
    | Traceback\ | File\ " | at\ [\w.$<>]{1,200}\ ?\( | [\w.]{0,80}(?:Error|Exception)\b:
    | (?:error|fatal|warning|hint|panic): | npm\ (?:ERR|WARN)
    | (?:def|class|function|func|fn)\ \w{1,80}\ ?[(:{] | (?:const|let|var)\ \w{1,80}\ ?=
    | import\ [\w.]{1,80}$ | from\ [\w.]{1,80}\ import\ | \#include | \#! | // | diff\ --git | @@\ | \+\+\+
    | [{}<>|] | \$\ | [\w.]{1,80}\ ?=\ ?\S | [\w.]{1,80}\(""",
    re.VERBOSE,
)
LIST_ITEM = re.compile(r"\s{0,8}(?:[-*•](?: \[[ x]\])?|\(?\d{1,3}[.)]|\(?[a-h]\)|step \d{1,3}[:.])\s+", re.I)

_KINDS = (
    r"(?:text|sentence|paragraph|passage|article|essay|story|poem|e-?mail|message|letter|tweet|post|review"
    r"|comment|conversation|dialogue|transcript|ticket|note|log|output|error|trace|traceback|exception|code"
    r"|snippet|function|script|query|command|diff|config|document|report|question|statement|phrase|word"
    r"|runbook|migration|alert|thread|excerpt|feedback|complaint|summary|description)s?"
)
_NAMES_MATERIAL = re.compile(
    rf"\b(?:this|these|following|given|attached|pasted|here(?:'s| is| are)) (?:[\w'-]+ ){{0,3}}?{_KINDS}\b"
    rf"|\b{_KINDS}(?: below| says?| said| shows?| reads?|:)|\b(?:wrote|says|said|fails with):"
)
_TEXT_VERB = (
    r"\b(?:summari[sz]e|translate|paraphrase|proofread|rephrase|reword|classify|categori[sz]e|tl;?dr)\b"
)
_WORKS_ON_TEXT = re.compile(_TEXT_VERB)
# With no object, or one that can only be pasted text.
_NEEDS_TEXT = re.compile(
    rf"{_TEXT_VERB}(?:[.:]?$| (?:this|these|to|into|in|from|for|as)\b)"
    r"|\b(?:the|a|this|these) (?:sentence|paragraph|passage|text|essay|tweet|poem|joke)s?\b"
    r"|\b(?:the|are) given\b"
)
_READS = re.compile(
    r"\b(?:explain|analy[sz]e|rewrite|extract|identify|describe|reply|respond|answer|debug"
    r"|what(?! (?:i|we|to|you) )|why|critique|rate|optimi[sz]e|lint|convert"
    r"|is (?:this|it)|review (?:this|these|the following)|grammar|spelling)\b"
)
_CARRIES_OUT = re.compile(
    r"(?:^|[.,;!?] |\b(?:please|and|then|you|to|now|just) )"
    r"(?:run|execute|apply|perform|follow|carry out|act on|do (?:the|this|these|what|as|all|each))\b"
)
_FORBIDS = re.compile(r"\b(?:not|never|don't|safe|how|before i|if i)(?: \w+)? (?:run|execute|apply)\b")
_RESUMES = re.compile(
    r"(?:and )?(?:then|also|finally|lastly|after that|afterwards|(?:once|when) (?:that|you|done))\b"
)
_TECHNICAL = re.compile(
    "log|output|error|trace|exception|code|snippet|function|script|query|command|diff|config"
)
_SENTENCE = re.compile(
    r"(?:[A-Z][a-z']{1,20}|please|now),? (?:[a-z']{1,20} ){0,3}(?:the|its?|them|all|my|our)\b"
)
_ASKS_FOR_CHANGES = re.compile(r"\b(?:fix|update|change|handle|resolve|implement|complete|action|clean)\b")
_POINTS_BACK = re.compile(r"\b(?:the above|above (?:text|e-?mail|message|passage|article))\b|\w above\b")
# What introduces material says so near its start or its end.
_LEAD = 400


@dataclass(frozen=True, slots=True)
class Parts:
    """The lines of the request and of the material, each under its offset in `text`."""

    text: str
    request: dict[int, str]
    material: dict[int, str]


def split(text: str) -> Parts:
    """Material that the request says to run is request too, and so is material that comes alone."""
    text = _unquoted(text.strip())
    request: dict[int, str] = {}
    material: dict[int, str] = {}
    fenced = in_machine_text = False
    # What the last request line introduced: one "paragraph", any "code", all the "rest", or nothing.
    pasted, begun, fresh = "", False, True
    lines = text.replace("’", "'").splitlines(keepends=True)
    for end, line in zip(accumulate(map(len, lines)), lines, strict=True):
        bare, at = line.strip(), end - len(line.lstrip())
        if bare.startswith(_FENCE) or fenced:
            if bare.startswith(_FENCE) and bare.count(bare[:3]) == 1:
                fenced, pasted = not fenced, ""
            elif bare:
                material[end - len(line.lstrip().lstrip("`"))] = bare.strip("`")
        elif not bare:
            fresh, in_machine_text = True, False
            pasted = "" if pasted == "paragraph" and begun else pasted
        elif _is_machine_text(line, bare, in_machine_text):
            material[at] = bare
            in_machine_text, fresh = True, False
            pasted = pasted if begun else ""
        elif pasted and not _resumes(bare, pasted, fresh):
            material[at] = bare
            begun, fresh = True, False
        else:
            request[at], rest, pasted = _introduces(bare)
            material |= {at + len(bare) - len(rest): rest} if rest else {}
            begun, fresh = bool(rest), False
    if len(request) > 1 and _is_about_the_above(request[max(request)][:_LEAD].lower()):
        request, material = dict([request.popitem()]), request | material
    if not request:
        return Parts(text, material, {})
    runs_it = material and _says_to_run("\n".join(request.values()))
    return Parts(text, request | material if runs_it else request, material)


def _unquoted(text: str) -> str:
    wrapped = len(text) > 2 and text[0] in '"“' and text[-1] in '"”'
    inner = text[1:-1]
    # In `"a" is like "b"`, the first inner mark closes a quotation.
    first = inner.find('"')
    return inner if wrapped and (first < 1 or inner[first - 1] in " (:[") else text


def _is_machine_text(line: str, bare: str, continuing: bool) -> bool:
    if LIST_ITEM.match(line):
        return False
    return bool(_MACHINE_LINE.match(bare)) or (continuing and line[0] in " \t")


def _resumes(line: str, pasted: str, after_gap: bool) -> bool:
    """Whether the request goes on at `line`, which would otherwise be material."""
    return bool(
        _SENTENCE.match(line) if pasted == "code" else after_gap and _RESUMES.match(line[:40].lower())
    )


def _introduces(line: str) -> tuple[str, str, str]:
    """The request in `line`, any material after its colon, and how far that material goes."""
    colon = 0 if LIST_ITEM.match(line) else line.find(": ", 0, _LEAD)
    if colon == 0:
        return line, "", ""
    for lead, rest in ((line[: colon + 1], line[colon + 2 :]), (line, "")):
        lowered = lead[-_LEAD:].lower()
        if not lead or _CARRIES_OUT.search(lowered):
            continue
        named = _NAMES_MATERIAL.search(lowered)
        points = named or lowered.endswith(":") or "following" in lowered or "below" in lowered
        reads = points and _READS.search(lowered)
        if _NEEDS_TEXT.search(lowered) or (points and _WORKS_ON_TEXT.search(lowered)):
            return lead, rest, "rest"
        technical = named and _TECHNICAL.search(named[0])
        if reads and (named or not rest or len(lead) < 20):
            return lead, rest, "code" if technical else "paragraph" if rest else "rest"
        if named and not rest and lowered.endswith(":") and not _ASKS_FOR_CHANGES.search(lowered):
            return lead, rest, "paragraph"
    return line, "", ""


def _is_about_the_above(line: str) -> bool:
    reads = _WORKS_ON_TEXT.search(line) or _READS.search(line)
    return bool(reads and _POINTS_BACK.search(line) and not _CARRIES_OUT.search(line))


_RUNS_MATERIAL = re.compile(
    r"\b(?:run|execute|apply|perform|follow|carry out|do)"
    r"(?: (?:it|this|these|that|them|what|(?:the )?(?:following|above|below))\b"
    r"| the (?:\w+ )?(?:script|commands?|query|sql|migration|statements?|steps|snippet|code)\b"
    r"|[^\n.]{0,60}:$)",
    re.MULTILINE,
)
_TELLS_OF_A_RUN = re.compile(r"\b(?:i|we|it|they|to i|can't|cannot|won't|doesn't|does \w+) $")


def _says_to_run(request: str) -> bool:
    lowered = request.lower()
    for found in _RUNS_MATERIAL.finditer(lowered):
        before = lowered[max(0, found.start() - 30) : found.start()]
        told = _TELLS_OF_A_RUN.search(before) or _FORBIDS.search(before + found[0])
        if not told and (found[0][:2] != "do" or _CARRIES_OUT.search(before + found[0])):
            return True
    return False
