"""Finds credentials in text, and masks them before anything else reads it."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from metamesh.scanning import Fragments, lowered, places

# Also a valid Python expression, so that masked code can still be analysed.
MASK = "[masked]"
# Text with more credentials than this is masked whole, which keeps the time linear.
MAX_MASKED = 200

# Text with none of these words, and none of these fragments, holds no credential that is known here.
WORDS = (
    "sk rk ghp gho ghu ghs ghr github glpat hf npm pypi sg bearer basic pwd hooks "
    "mysql mysqldump mysqladmin curl"
)
FRAGMENTS = "pass secret token key akia asia aiza eyj xox @"

# Group 1 is the secret.
_FORMATS = [
    (title, fragments.split(), re.compile(pattern))
    for title, fragments, pattern in [
        (
            "A private key",
            "-----begin",
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----\s{0,20}+"
            r"((?:[\w-]{1,20}: [^\n]{1,80}\s{1,20}+){0,3}[A-Za-z0-9+/=\\]{20}[A-Za-z0-9+/=\s\\]*+)",
        ),
        ("An AWS access key", "akia asia", r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b"),
        (
            "A GitHub token",
            "ghp_ gho_ ghu_ ghs_ ghr_ github_pat",
            r"\b(gh[pousr]_[A-Za-z0-9]{30,}+|github_pat_\w{30,}+)",
        ),
        ("A GitLab token", "glpat", r"\b(glpat-[\w-]{20,}+)"),
        ("A model provider's API key", "sk-", r"(?<![\w-])(sk-(?=[\w-]{0,80}\d)[\w-]{20,}+)"),
        ("A Stripe key", "k_live", r"\b([sr]k_live_[A-Za-z0-9]{16,}+)"),
        ("A Slack token", "xox", r"\b(xox[abeprs]-[\w-]{16,}+)"),
        ("A Slack webhook", "hooks.slack", r"\bhooks\.slack\.com/services/(T\w{6,14}/B\w{6,14}/\w{20,}+)"),
        ("A Google API key", "aiza", r"\b(AIza[\w-]{30,}+)"),
        ("A Hugging Face token", "hf_", r"\b(hf_[A-Za-z0-9]{30,}+)"),
        ("A package registry's token", "npm_ pypi-", r"\b(npm_[A-Za-z0-9]{30,}+|pypi-AgE[\w-]{40,}+)"),
        ("A SendGrid key", "sg.", r"\b(SG\.[\w-]{16,32}\.[\w-]{30,}+)"),
        ("A signed web token", "eyj", r"(?<![\w-])(eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{16,}+)"),
        (
            "A password on a command line",
            "mysql --password curl sshpass",
            r"(?:\bmysql(?:dump|admin)? [^\n]{0,120}?(?<= )-p|--password |sshpass -p "
            r"|\bcurl [^\n]{0,120}?-u [\"']?[\w.@-]{1,64}:)"
            r"[\"']?((?=[^\s\"'`]{0,40}\d)[^\s\"'`-][^\s\"'`]{5,128}+)",
        ),
        ("A password in a URL", "@", r"://[^\s/:@]{0,64}+:([^\s/]{3,128})@[\w\[]"),
        (
            "An authorization header",
            "bearer basic",
            r"(?:\b[Bb]earer|ation[\"']?: ?[\"']?Basic) ((?=[\w.~+/-]{0,40}[\d=])[\w.~+/=-]{16,}+)",
        ),
    ]
]
_NAME_STARTS = ("pass", "pwd", "_pass", "secret", "token", "api", "access", "private", "account")
_FRAGMENTS = Fragments({*_NAME_STARTS, *(fragment for _, fragments, _ in _FORMATS for fragment in fragments)})
_NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])pwd|_pass|secret|token"
    r"|(?:api|access|secret|private|account)[ _-]?key)"
)
_SECRET_NAME = re.compile(rf"{_NAME}$", re.I)
_ASSIGNED = re.compile(
    rf"{_NAME}(?:[\"'`\]*]{{0,2}} {{0,8}}(?::=|=>|: ?str ?=|[:=])\*{{0,2}}|(?P<prose> is):?) {{0,8}}"
    r"(?:[\"'`](?P<quoted>[^\s\"'`]{6,512}+)[\"'`]"
    r"|(?P<bare>[^\s\"'`,;()\[\]{}<>]{8,512}+)(?![(\[]))",
    re.I,
)
# These page through results or count words, and open nothing.
_HARMLESS_NAME = re.compile(r"(?:page|next|continuation|cursor|sync|csrf|eos|bos|pad|stop)[ _-]?$", re.I)
_PLACEHOLDER = re.compile(
    r"^[$%<{\[/~]|^\./|^\w{2,8}://|[<{]|\.\.\.|…|\*\*\*|xxxx|example|your|placeholder|change_?-?me|redacted|dummy"
    r"|fake|sample|replace|masked|^test[_-]|_test_|_here$|^(?:my_?)?(?:pass(?:word|wd)?|secret|pwd)$",
    re.I,
)
_REFERENCE = re.compile(r"[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)++|[A-Z]++\d{0,2}(?:_[A-Z]++\d{0,2})++")
_WORDS_ONLY = re.compile(r"[A-Za-z]?[a-z]++\d{0,3}(?:[_-][a-z]++\d{0,3})++")
# In "Password is correct!" the marks belong to the sentence, and do not make the word a secret.
_WORD_IN_PROSE = re.compile(r"[*_]*+(?:[A-Z]?[a-z]++|[A-Z]++)(?:[-/][a-z]++)*+(?:[*_!?.:]|\\[nrt])*+")
_NAMED = "A password or secret"


def _looks_secret(value: str, quoted: bool) -> bool:
    """Whether a value under a secret's name is one, and not a variable, a word or a placeholder."""
    if _PLACEHOLDER.search(value) or _REFERENCE.fullmatch(value):
        return False
    if not quoted and _WORDS_ONLY.fullmatch(value):
        return False
    if not any(character.isalpha() for character in value) or not value.isascii():
        return False
    if any(character.isdigit() or character in "!@#%^&" for character in value):
        return True
    return len(value) >= 16 and sum(map(str.isupper, value)) >= 5 and sum(map(str.islower, value)) >= 5


def _assignments(text: str, lower: str, starts: Iterable[str]) -> Iterator[re.Match[str]]:
    """As `_ASSIGNED.finditer`, but trying only where a name can start, which is many times faster."""
    end = 0
    for at in sorted(at for start in starts for at in places(lower, start)):
        if at >= end and (match := _ASSIGNED.match(text, at)):
            end = match.end()
            yield match


@lru_cache(maxsize=4096)
def _names_a_secret(key: str) -> bool:
    name = _SECRET_NAME.search(key)
    return bool(name and not _HARMLESS_NAME.search(key[: name.start()]))


def _spans(key: str, text: str) -> Iterator[tuple[int, int, str]]:
    lower = lowered(text)
    present = _FRAGMENTS.within(lower)
    for title, fragments, pattern in _FORMATS if present else ():
        if not present.isdisjoint(fragments):
            for match in pattern.finditer(text):
                # A long random key holds any short word by chance, so only its start is read.
                if not _PLACEHOLDER.search(match[1][:24].lstrip("/")):
                    yield match.start(1), match.start(1) + len(match[1].rstrip()), title
    for match in _assignments(text, lower, present.intersection(_NAME_STARTS)) if present else ():
        group = "quoted" if match["quoted"] else "bare"
        value = match["quoted"] or match["bare"].rstrip(".")
        if match["prose"] and _WORD_IN_PROSE.fullmatch(match["bare"] or ""):
            continue
        before = text[max(0, match.start() - 16) : match.start()]
        if _looks_secret(value, group == "quoted") and not _HARMLESS_NAME.search(before):
            yield match.start(group), match.start(group) + len(value), _NAMED
    if (
        _names_a_secret(key[-64:])
        and 6 <= len(text) <= 512
        and " " not in text
        and _looks_secret(text, quoted=True)
    ):
        yield 0, len(text), _NAMED


def find(texts: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each credential in `texts`, which come with their JSON keys, and what it is."""
    found: dict[str, str] = {}
    for key, text in texts:
        covered = 0
        for start, end, title in sorted(_spans(key, text), key=lambda span: (span[0], span[2] == _NAMED)):
            if end > covered:
                found.setdefault(text[start:end], title)
                covered = end
    return found


def holds_any(texts: Iterable[tuple[str, str]]) -> bool:
    """As `bool(find(texts))`, but in one pass over many short texts."""
    texts = list(texts)
    named = [(key, text) for key, text in texts if _names_a_secret(key[-64:])]
    return bool(find([("", "\n".join([text for _, text in texts])), *named]))


def mask(text: str, found: Collection[str]) -> str:
    """Masks each credential wherever it is repeated, also where nothing marks it as one."""
    if len(found) > MAX_MASKED:
        return MASK
    for secret in sorted(found, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def masked(text: str) -> str:
    """`text` without its credentials. Mask before clipping, as half of one would not be recognised."""
    found = find([("", text)])
    if len(found) <= MAX_MASKED:
        return mask(text, found)
    # With so many, each is masked only where it is marked as one.
    kept, covered = [], 0
    for start, end, _ in sorted(_spans("", text)):
        kept += [text[covered:start], MASK] if start >= covered else []
        covered = max(covered, end)
    return "".join([*kept, text[covered:]])
