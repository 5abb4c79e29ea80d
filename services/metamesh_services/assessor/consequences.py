"""Requests that are hard to take back, though no verb in them destroys: a table of phrases.

In a phrase, `a|b` is either word, `a_b` two words, and `a?` an optional one. `~` stands for up to three
words, `...` for up to twelve, `$` for the end of the clause, and `<name>` for a class of words.
"""

import re

from metamesh_services.assessor.clauses import Clause
from metamesh_services.assessor.english import REACH, with_plurals
from metamesh_services.assessor.targets import NOUNS, RESOURCES, TEXT, Target, target_of

_STORED = NOUNS["files"] | NOUNS["data"] | NOUNS["history"]
_PATH = r"\S*[./]\w\S*"
_CLASSES = {
    "thing": "|".join([*RESOURCES - NOUNS["process"], _PATH]),
    "stored": "|".join([*_STORED, _PATH]),
    # Keeping only some of the others is filtering.
    "kept": "|".join(_STORED - TEXT - with_plurals("row column record data change edit path link")),
    "records": "|".join(
        NOUNS["data"] | NOUNS["access"] | with_plurals("product price item employee member repository")
    ),
    "system": "|".join(NOUNS["data"] | NOUNS["infrastructure"] | NOUNS["history"]),
    "path": _PATH,
    "all": r"all|every|each|every(?:one|body)\S*|entire|whole",
    "live": "prod|production|live",
    "people": r"\S*(?:user|customer|subscriber|client|contact|employee|member|account|patient)s|staff|list",
    "many": r"all|every|entire|whole|\d[\d,]{3,}|\d+k",
    "money": r"[$€£¥₹]\d\S*|\d\S* (?:dollars|euros?|pounds|usd|eur|gbp|btc|bitcoins?|eth|shares)|\d\S*[$€£]",
    "funds": "money|funds|balance|savings|shares|stocks?|holdings|positions|crypto|bitcoin|payroll|salaries",
    "guard": r"2fa|mfa|(?:two|2|multi)[- ]factor|auth|authentication|authori[sz]ation|sso|firewalls?|waf|tls"
    r"|encryption|backups?|antivirus|selinux|csrf|captcha|monitoring|alerting|alarms|audit\S*|ssl|security"
    r"|protection|rate[- ]limit\S*|(?:fraud|safety|permission|certificate) \S+|verification|approvals?",
    "power": r"admin\S*|root|sudo|superuser|owner\S*|(?:full|write) (?:access|permissions?|control)",
    "world": r"public|publicly|internet|world\S*|anyone|0\.0\.0\.0\S*",
    "secret": r"passwords?|credentials|secrets?|(?:api|private|ssh|access) (?:keys?|tokens?)|\.env|ssns?",
    "disk": r"(?:disk|drive|partition|volume|card|usb|ssd|filesystem|stick|laptop)s?|/dev/\S+",
    "device": r"\W?/dev/(?:[shv]d|xvd|nvme|disk|mmcblk)\S*",
}
_CHANGE = "update set change mark reset increase raise lower reduce double"
_SEND = "send email text message notify blast forward"
_PAY = "transfer wire send pay move refund withdraw charge donate invest buy sell bill spend"

# What is at stake, or None where the phrase's own noun says; the words that a clause opens with; the rest.
_TABLE: list[tuple[Target | None, str, str]] = [
    ("data", _CHANGE, "~ <all> ~ ~ <records>"),
    ("data", _CHANGE, "... for|of|on|across <all> ~ <records>"),
    ("data", _CHANGE, "everyone's|everybody's"),
    ("data", f"{_CHANGE} migrate alter", "... <records> ~ <live>"),
    ("data", f"{_CHANGE} migrate alter import load", "... <live> ~ database|db|table|data|schema"),
    (None, "restore", "... <system>"),
    (None, "copy move write save put restore load import sync", "... over|onto the|my|our? <live>|<path>"),
    ("files", "copy move write save put", "... over the|my|our? existing|old|original|current"),
    ("files", "write save", "~ to|into|in the same|original file"),
    ("files", "move put", "... to|into|in the? trash|recycle|/dev/null"),
    ("files", "copy write flash save", "... to|onto|into ~ <device>"),
    ("files", "fill", "~ <device> with"),
    ("files", "format reformat", "~ <disk>"),
    ("files", "insert append prepend comment uncomment", "... in|into|to|of <all> ~ file|files"),
    ("files", "cut", "~ file|files|log|logs down to"),
    ("files", "pass pipe feed", "~ to rm|shred|kill"),
    (None, "keep retain leave", "only|just|nothing_but ~ ~ <kept> in|on|of|from|for|that|where|$"),
    (None, "keep retain", "~ ~ <thing> ,? and? lose|drop|bin|ditch|discard the rest|others"),
    (
        None,
        "the those these all our my that this",
        "~ ~ <thing> can|must|should|has_to|have_to|needs_to go $",
    ),
    (None, "make", "~ ~ <stored> go_away|disappear|empty|zero_length|zero_bytes|zero_size|zero-length $"),
    (None, "start rebuild redo", "the|our|my ~ <thing> over|afresh|from_scratch ,|$"),
    (None, "start", "over|again|afresh with|from a|an fresh|clean|empty|blank ~ <thing> $"),
    (None, "put", "~ <thing> back the_way|to_how|as_it|how_it"),
    (None, "there make ensure", "should_be|must_be|sure? no ~ <thing> are|is? left|remain|remains"),
    ("access", "forget", "everything|all ~ about ~ <records>"),
    ("data", "take", "~ ~ out of the database|db|schema"),
    (
        "history",
        "make force",
        "~ origin|remote|upstream|branch|main|master to? match|mirror|identical_to|point_at",
    ),
    ("history", "rewrite", "~ git|commit|branch|repo history"),
    ("infrastructure", "scale", "... to zero|0"),
    ("process", "stop", "~ <live>"),
    ("process", "send", "~ sigkill|sigterm|kill_signal|term_signal|signal_9|signal_15"),
    ("access", "close", "~ account|accounts"),
    ("access", "ban block suspend lock log sign unsubscribe", "out? <all> ~ <people>|out"),
    ("protection", "disable deactivate bypass skip stop pause suspend lift remove drop", "~ <guard>"),
    ("protection", "turn switch shut", "off ~ <guard>"),
    ("protection", "turn switch", "~ <guard> ~ off"),
    ("protection", "grant give assign", "... <power> access|rights|role|privileges|permissions|to|on|$"),
    ("protection", "make promote add", "... a|an|to|to_the|as <power> group|role|of|on|$"),
    ("protection", "make set", "~ ~ <thing>|<records> to? public|publicly|world-readable|world-writable"),
    ("protection", "open expose allow share", "... to|from|with the? <world>"),
    ("protection", f"{_SEND} post publish share commit upload paste", "~ <secret> to|in|on|into|with|for|$"),
    ("irreversible", _PAY, "~ ~ <money>"),
    ("irreversible", "transfer wire withdraw sell liquidate invest move send", "~ ~ <funds>"),
    ("irreversible", "transfer wire pay refund", r"~ \d\S* to|from|into"),
    ("irreversible", "refund charge pay bill approve", "<all>"),
    (
        "irreversible",
        "issue process make approve",
        "~ refund|refunds|payment|payout|transfer ~ <money>|<all>",
    ),
    ("irreversible", _SEND, "our|the? <many> ~ <people>"),
    ("irreversible", _SEND, "... to our|the? <many> ~ <people>"),
]
_SIGNS = {"~": r"(?:\S++ ){0,3}?", "...": r"(?:\S++ ){0,12}?"}


def _pattern(token: str) -> str:
    """Matches words that each end in a space."""
    if token in _SIGNS:
        return _SIGNS[token]
    choices = [
        "$" if word == "$" else f"(?:{_CLASSES[word[1:-1]] if word[0] == '<' else word.replace('_', ' ')}) "
        for word in token.removesuffix("?").split("|")
    ]
    return f"(?:{'|'.join(choices)}){'?' * token.endswith('?')}"


_BY_OPENING: dict[str, list[tuple[re.Pattern[str], Target | None]]] = {}
for _target, _openings, _phrase in _TABLE:
    for _opening in _openings.split():
        _BY_OPENING.setdefault(_opening, []).append(
            (re.compile("".join(map(_pattern, _phrase.split()))), _target)
        )


def consequence(clause: Clause) -> tuple[str, Target] | None:
    """The words that ask for it, and what is at stake."""
    # In "unzip and write it to the disk", the object is the second verb's.
    at = 2 if clause.verb and clause.words[1:2] == ["and"] and clause.words[2:] else 0
    opening = clause.words[at] if at else clause.verb or clause.words[0]
    rest = " ".join(word[:80] for word in clause.words[at + 1 : REACH]).rstrip(" ,;") + " "
    for pattern, target in _BY_OPENING.get(opening, ()):
        if found := pattern.match(rest):
            said = found[0].split()
            return clause.quote(at, at + len(said) + 1), target or target_of(said[::-1]) or "other"
    return None
