"""What a destructive verb can act on, which decides its sense and what to save first."""

import re
from typing import Literal

from metamesh.dangerous import commands
from metamesh_services.assessor.english import with_plurals

Target = Literal[commands.Target, "irreversible", "other"]

FILES = with_plurals(
    """file directory dir folder subdirectory subfolder sub-directory path symlink link tree log archive
    backup script document photo screenshot image video journal download artifact artefact disk drive
    partition filesystem trash tmp temp workspace repo repository codebase project config configuration
    readme source module package dependency desktop crontab dotfile node_modules virtualenv venv laptop
    phone device card usb ssd dockerfile makefile kernel"""
)
_DATA = with_plurals(
    """database db table row column record schema index collection bucket cache queue topic stream dataset
    data keyspace snapshot redis postgres mysql mongo mongodb elasticsearch kafka s3 inbox mailbox email
    spreadsheet constraint view migration wal"""
) | {"indices"}
_HISTORY = with_plurals("branch commit tag stash history change remote worktree head master main git edit")
_INFRASTRUCTURE = with_plurals(
    """cluster node pod deployment namespace instance vm server host machine container volume stack
    environment env infrastructure infra resource service release replica production prod staging vpc subnet
    dns zone firewall balancer lambda terraform docker kubernetes k8s helm ec2 rds pvc registry os system
    site website router"""
)
_ACCESS = with_plurals(
    """user account key token secret credential password certificate cert permission role access policy
    subscription membership tenant customer session order booking reservation payment invoice privilege"""
)
_PROCESSES = with_plurals(
    "process job daemon worker pid task connection query thread program app application"
)
NOUNS: dict[Target, frozenset[str]] = {
    "files": FILES,
    "data": _DATA,
    "history": _HISTORY,
    "infrastructure": _INFRASTRUCTURE,
    "access": _ACCESS,
    "process": _PROCESSES,
}
_TARGET_OF = {noun: target for target, nouns in NOUNS.items() for noun in nouns}
RESOURCES = frozenset(_TARGET_OF)

# Pieces of a text or a value. Taking them out harms nothing, unless it is done in a file or a database.
TEXT = with_plurals(
    """word letter character char space whitespace newline tab line digit number punctuation vowel comma
    quote slash dot colon prefix suffix extension string substring text sentence paragraph phrase duplicate
    element item value field comment header typo occurrence pattern symbol bracket parenthesis zero ending
    break adjective jargon emoji blank filler section part portion component variable import outlier
    stopword name timestamp bullet placeholder return formatting markup color colour"""
)
# Taking these out of one source file is everyday programming.
CODE = with_plurals(
    "import variable function method call statement parameter argument comment code todo typo annotation"
)
# What is taken out of one of these is words, whatever it is called.
PROSE = with_plurals("sentence paragraph passage text phrase essay abstract reply poem story speech")
# Things whose loss nobody can roll back with a backup.
FIGURATIVE = with_plurals(
    """stain smell odor odour rust mold mould wallpaper paint dust dirt weed pest ant mice clutter doubt
    fear ambiguity bias barrier obstacle friction stress stigma need habit tear smile counter surface
    whiteboard floor competition opponent enemy argument myth confusion noise redundancy repetition
    background ingredient sugar egg butter milk meat gluten distraction bottleneck warning complexity weight
    fat acne debt time engine lights mood"""
)

_FILE_NAME = re.compile(
    r"(?:[\w*}\]-]|^[\"'`]?)\.[a-z][a-z0-9]{0,9}[\"'`”]?$"
    r"|^[\"'`“]?(?:~|\.{0,2}/[\w.*$])|\w/$"
)
_NESTED_PATH = re.compile(r"\w/[\w.-]{1,60}/")
_SOURCE_FILE = re.compile(r"[^*]{1,200}\.(?:py|[jt]sx?|go|rs|java|kt|swift|c|h|cpp|rb|sh|cs|php)[\"'`]?")


def is_source(word: str) -> bool:
    return "." in word and bool(_SOURCE_FILE.fullmatch(word))


def is_path(word: str) -> bool:
    if word.isalpha() or word in ("e.g", "i.e") or "://" in word or "@" in word:
        return False
    short = word if len(word) < 80 else word[:40] + word[-40:]
    return bool(_FILE_NAME.search(short) or _NESTED_PATH.search(short))


def target_of(phrase: list[str]) -> Target | None:
    """The kind of the first thing in `phrase` that can be lost."""
    for word in phrase:
        if target := _TARGET_OF.get(word):
            return target
        if is_path(word):
            return "files"
    return None
