"""Shell, SQL, git and cloud commands that destroy or overwrite."""

import re
from collections.abc import Iterator

from metamesh_services.assessor.english import words
from metamesh_services.assessor.targets import Target

PROGRAMS = words(
    """ls cat grep rg cd pwd echo df du ps top htop curl wget ssh scp rsync tar sed awk rm rmdir mv cp mkdir
    chmod chown sudo git gh docker podman kubectl helm terraform pulumi aws gcloud gsutil az npm npx yarn
    pnpm pip uv cargo python python3 pytest psql mysql redis-cli systemctl journalctl apt apt-get brew dd
    whoami uname man uptime sleep ping wc xargs ansible mvn gradle"""
)

# Options and arguments, within one command. Bounded, so that time stays linear.
_ARGS = r"(?: [^\s|;&]{1,120}+){0,12}?"
_NAME = r"""[\w."`\[\]]{1,120}+"""

_PATTERNS: dict[Target, dict[str, str]] = {
    "files": {
        "rm rmdir unlink shred srm wipefs blkdiscard rimraf remove-item mkswap": r" \S",
        "xargs": rf"{_ARGS} (?:rm|rmdir|shred|kill)$",
        "del rd erase": r" (?:/[a-z]\b|\S{0,80}[*\\])",
        "mkfs": r"\b",
        "format": r" [a-z]:",
        "dd": rf"{_ARGS} of=(?!/dev/null)",
        "find": rf"{_ARGS}{_ARGS} -delete\b",
        "sed perl": rf"{_ARGS} (?:-[a-z]{{0,3}}i|--in-place)",
        "truncate": r" (?:-s|--size)",
        "rsync": rf"{_ARGS} --(?:delete|remove-source)",
        "mv cp": rf"{_ARGS} (?:-[a-z]{{0,3}}f\b|--force|/dev/null)",
        "chmod chown": r" (?:-r|--recursive)\b",
        "crontab": r" -r\b",
        "echo cat printf": rf"{_ARGS} > ?(?!/dev/null)[\w/~.$]",
        "shutil": r"\.rmtree\(",
        "os": r"\.(?:remove|unlink|rmdir)\(",
        "apt apt-get yum dnf brew pip npm snap": rf"{_ARGS} (?:remove|purge|autoremove|uninstall)\b",
    },
    "data": {
        "drop": r" (?:table|database|schema|index|view|column|user|role|keyspace|collection|materialized)\b",
        "truncate": rf" (?:table\b|{_NAME} ?(?:;|cascade|$))",
        "delete": rf" from {_NAME}",
        "update": rf" {_NAME} set {_NAME} ?=",
        "alter": rf" table {_NAME} drop (?!column)",
        "insert": r" overwrite\b",
        "flushall flushdb dropdb dropuser": r"\b",
        "dropdatabase deletemany deleteone drop_all": r"\(",
        "db": r"(?:\.\w{1,80}\.(?:drop|remove)\(|:(?:drop|reset)\b)",
        "redis-cli": rf"{_ARGS} (?:del|unlink)\b",
        "prisma alembic flyway": rf"{_ARGS} (?:reset|downgrade|clean)\b",
        "curl": rf"{_ARGS} (?:-x ?|--request )delete\b",
        "kafka-topics nats rabbitmqctl": rf"(?:\.sh)?{_ARGS} (?:--)?(?:delete|purge|rm|reset)",
    },
    "history": {
        "git": rf"{_ARGS} (?:push{_ARGS} (?:--force|-f\b|--delete|-d\b|--mirror|[+:]\w)|reset{_ARGS} --hard"
        rf"|clean{_ARGS} (?:-[dx]{{0,2}}f|--force)|(?:branch|tag) (?:-d|--delete)\b|stash (?:drop|clear)"
        rf"|checkout{_ARGS} (?:--|\.|-f|--force)(?!\S)|restore (?!--staged)|rebase (?!--abort|--continue)"
        r"|filter-(?:branch|repo)|reflog expire|gc --prune|commit --amend|update-ref -d)",
    },
    "infrastructure": {
        "kubectl oc": rf"{_ARGS} (?:delete\b|drain\b|replace\b|--replicas[= ]0\b)",
        "helm": rf"{_ARGS} (?:uninstall|delete|rollback)\b",
        "terraform tofu terragrunt pulumi cdk vagrant": rf"{_ARGS} --?(?:destroy|auto-approve)\b"
        rf"|{_ARGS} destroy\b",
        "docker podman docker-compose": rf"{_ARGS} (?:rmi?|prune|kill|down{_ARGS} (?:-v|--volumes))\b",
        "aws gcloud gsutil az gh heroku doctl eksctl fly bq": rf"{_ARGS} (?:--)?(?:\w{{1,20}}:)?"
        r"(?:delete|terminate|destroy|purge|deregister|remove|reset|rb)\b",
        "zfs zpool": r" destroy\b",
        "lvremove vgremove pvremove": r"\b",
        "iptables": r" (?:-f|--flush)\b",
        "shutdown": r" (?:-[hr]|now)\b",
    },
    "access": {"userdel deluser groupdel": r" \S", "revoke": r" (?:all|select|insert|update|usage)\b"},
    "process": {"kill": r" (?:-\w|\d|\$|%)", "pkill killall taskkill": r" \S"},
}
_BY_PROGRAM: dict[str, list[tuple[re.Pattern[str], Target]]] = {}
for _target, _programs in _PATTERNS.items():
    for _names, _pattern in _programs.items():
        for _name in _names.split():
            _BY_PROGRAM.setdefault(_name, []).append((re.compile(_pattern), _target))

_WORD = re.compile(r"(?<![\w-])[a-z][\w-]*+")
_REHEARSAL = re.compile(r"[^|;&]{0,200}?(?:--dry-?run(?!=(?:none|false))|-whatif|--help)\b")
_EMPTIES = re.compile(r"> ?[\w/~.-]{1,120}[./]\w{1,40}$")
_REST = re.compile(r"[^`|;&\n]{0,60}")


def destructive_commands(text: str) -> Iterator[tuple[str, str, Target]]:
    """For each such command in `text`: what stands just before it, the command, and what it harms."""
    spaced = " ".join(text.split())
    lowered = spaced.lower()
    # Lowering changes the length of a few letters.
    spaced = spaced if len(spaced) == len(lowered) else lowered
    if _EMPTIES.match(lowered):
        yield "", spaced[:80], "files"
    for word in _WORD.finditer(lowered):
        for pattern, target in _BY_PROGRAM.get(word[0], ()):
            found = pattern.match(lowered, word.end())
            if found and not _REHEARSAL.match(lowered, word.end()):
                rest = _REST.match(lowered, found.end())
                command = spaced[word.start() : rest.end() if rest else found.end()]
                yield lowered[max(0, word.start() - 80) : word.start()], command.strip(), target
