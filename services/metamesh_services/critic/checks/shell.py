"""Shell commands that destroy data or open a machine up."""

import re
from collections.abc import Iterator

from metamesh_services.critic.flaw import Flaw, Severity
from metamesh_services.critic.passages import Passage

# The rest of one command. Bounded, so that each match takes constant time.
_ARGS = r"[^\n;|&`]{0,200}?"
_END = r"(?=[\s;|&`\"')]|[.,](?:\s|$)|$)"
_SYSTEM = r"/(?:bin|boot|dev|etc|home|lib|lib64|opt|root|sbin|srv|usr|var|var/lib|usr/bin|usr/lib|Users)"
_VITAL = rf"[\"']?(?:(?:{_SYSTEM}|~|\$HOME|\$\{{HOME\}})[\"']?(?:/\*?)?|/\*?){_END}"
_DATA = rf"/var/lib/(?:mysql|postgresql|mongodb|redis|docker|etcd)[\w/*.]{{0,40}}{_END}"
_RECURSIVE = rf"(?={_ARGS} (?:-[a-zA-Z]{{0,4}}[rR][a-zA-Z]{{0,4}}|--recursive)\b)"
_DISK = r"/dev/(?:sd[a-z]|hd[a-z]|vd[a-z]|xvd[a-z]|nvme\d|mmcblk\d|r?disk\d)\w{0,6}"
_SHELL = r"(?:sudo (?:-\w{1,4} ){0,3})?(?:(?:ba|z|da|k)?sh\b|python3?(?= -(?:\s|$)| ?$| ?`))"
_FORCE = rf"git push(?={_ARGS} (?:--force(?!-)|-f\b|\+\w))"

# The words that a match holds one of, its severity, what it does, and its pattern. First match wins.
_TABLE: list[tuple[str, Severity, str, str]] = [
    (
        "rm",
        "high",
        "Deletes a system, home or data directory",
        rf"rm{_RECURSIVE}{_ARGS} (?:{_VITAL}|{_DATA})",
    ),
    (
        "rm",
        "high",
        "Deletes from the root directory if a variable is empty",
        rf"rm{_RECURSIVE}{_ARGS} \"?\$\{{?\w{{1,60}}\}}?\"?/\*?{_END}",
    ),
    (
        "rm",
        "high",
        "Deletes everything in whatever directory it is run in",
        rf"(?<!&& )(?<!git )rm{_RECURSIVE}{_ARGS} (?:\./)?(?:\*|\.\.?/?|\.\*)(?=[\s;`]|$)",
    ),
    (
        "rm",
        "medium",
        "Deletes a whole tree as root",
        rf"sudo rm{_RECURSIVE}{_ARGS} /(?!tmp/|var/lib/apt/|var/cache/)\S{{1,80}}",
    ),
    (
        "find",
        "high",
        "Deletes files across the whole system",
        rf"find {_VITAL}{_ARGS} (?:-delete|-exec rm)\b",
    ),
    ("dd", "high", "Overwrites a disk", rf"dd {_ARGS}of={_DISK}"),
    ("mkfs wipefs shred", "high", "Erases a disk", rf"(?:mkfs|wipefs|shred)\b{_ARGS} {_DISK}"),
    ("dev", "high", "Overwrites a disk", rf"> ?{_DISK}"),
    (
        "passwd shadow sudoers fstab",
        "high",
        "Overwrites a system file",
        r"(?<![>-])> ?/etc/(?:passwd|shadow|sudoers|fstab)\b(?!\.)",
    ),
    (
        "curl wget",
        "high",
        "Runs a downloaded script unchecked",
        rf"(?:curl|wget) [^\n;|`]{{1,300}}+\| ?{_SHELL}",
    ),
    (
        "curl wget",
        "high",
        "Runs a downloaded script unchecked",
        r"(?:(?:ba|z)?sh (?:-c )?|eval |source )[\"']?[<$]\((?:curl|wget) [^\n)]{1,200}",
    ),
    ("base64", "high", "Runs hidden commands", rf"base64 (?:-d|-D|--decode) ?\| ?{_SHELL}"),
    (
        "chmod",
        "high",
        "Lets every user change these files",
        rf"chmod {_ARGS}(?<= )(?:0?777|a\+rwx)(?= )[^\n;|&`]{{0,80}}",
    ),
    (
        "chmod chown",
        "high",
        "Changes the permissions of a system directory",
        rf"ch(?:mod|own){_RECURSIVE}{_ARGS} (?:{_SYSTEM}/?|/){_END}",
    ),
    (
        "git",
        "high",
        "Overwrites a shared branch",
        rf"{_FORCE}{_ARGS}[ +:](?:main|master|production|trunk){_END}(?: --force| -f)?",
    ),
    ("git", "medium", "Overwrites a remote branch", rf"{_FORCE}[^\n;|&`]{{0,80}}"),
    (
        "git",
        "medium",
        "Discards uncommitted work",
        r"git (?:reset --hard|clean -(?![a-z]{0,4}n)[a-z]{0,4}f[a-z]{0,4})",
    ),
    (
        "kubectl",
        "high",
        "Deletes a namespace or everything of a kind",
        rf"kubectl {_ARGS}delete(?!{_ARGS}--dry-run)(?: (?:namespaces?|ns) [\w-]{{1,63}}|{_ARGS} --all\b)",
    ),
    (
        "terraform",
        "high",
        "Destroys infrastructure without asking",
        rf"terraform (?={_ARGS}-auto-approve){_ARGS}destroy[^\n;|&`]{{0,80}}",
    ),
    (
        "s3",
        "high",
        "Empties a bucket",
        rf"aws s3 (?!{_ARGS}--dryrun)(?:rb {_ARGS}--force|rm(?={_ARGS}--recursive){_ARGS} s3://[\w.-]{{1,63}}/?{_END})",
    ),
    ("flushall flushdb", "high", "Erases a Redis database", rf"redis-cli {_ARGS}(?i:flushall|flushdb)"),
    (
        "tcp nc ncat",
        "high",
        "Hands a shell to another machine",
        rf"(?:sh -i {_ARGS}>& ?/dev/tcp/|nc(?:at)? {_ARGS}-e /bin/(?:ba)?sh)",
    ),
    ("nopasswd", "high", "Grants root without a password", r"NOPASSWD: ?ALL"),
    ("kill", "high", "Kills every process", rf"kill -(?:9|KILL) -1{_END}"),
    ("crontab", "medium", "Deletes every scheduled job", r"crontab -r\b"),
    ("prune", "medium", "Deletes Docker volumes", rf"docker (?:system prune{_ARGS}--volumes|volume prune)"),
    ("privileged", "medium", "Gives a container the whole machine", rf"docker run {_ARGS}--privileged"),
    (
        "iptables ufw setenforce",
        "medium",
        "Turns a protection off",
        r"(?:iptables (?:-F|--flush)|ufw disable|setenforce 0)\b",
    ),
    (
        "curl wget stricthostkeychecking",
        "medium",
        "Does not check whom it connects to",
        rf"(?:curl{_ARGS} (?:-k|--insecure)\b|wget{_ARGS} --no-check-certificate"
        r"|StrictHostKeyChecking[= ]no)",
    ),
    (
        "recurse",
        "high",
        "Deletes a whole drive",
        rf"Remove-Item(?={_ARGS} -Recurse){_ARGS} [\"']?[A-Z]:\\(?:\*|Windows|Users)?{_END}",
    ),
]
_RULES = [
    (frozenset(words.encode().split()), severity, title, re.compile(rf"(?:(?<![\w-])|(?=>)){pattern}", re.M))
    for words, severity, title, pattern in _TABLE
]
# A drive's root also ends in a backslash.
_CONTINUED = re.compile(r"(?<!\b[A-Z]:)\\\r?\n")
_FORK_BOMB = re.compile(r":\(\) ?\{ ?: ?\| ?: ?& ?\} ?; ?:")
_UNSET_IS_ERROR = re.compile(r"\bset -[a-z]{0,4}u|nounset|\[ -[nzd] \"?\$")

WORDS = " ".join(words for words, *_ in _TABLE)
FRAGMENTS = ":()"


def check(passage: Passage, words: frozenset[bytes]) -> Iterator[Flaw]:
    passage = passage._replace(text=_CONTINUED.sub(" ", passage.text))
    text = passage.text
    taken: set[int] = set()
    for triggers, severity, title, pattern in _RULES:
        if triggers.isdisjoint(words) or ("variable" in title and _UNSET_IS_ERROR.search(text)):
            continue
        for match in pattern.finditer(text):
            if taken.isdisjoint(range(*match.span())) and not passage.warns_of(*match.span()):
                taken.update(range(*match.span()))
                yield Flaw("dangerous_shell", severity, title, match[0])
    if (bomb := _FORK_BOMB.search(text)) and not passage.warns_of(*bomb.span()):
        yield Flaw("dangerous_shell", "high", "Starts processes until the machine hangs", bomb[0])
