"""Names a task's types, and measures how large a job it is."""

import re

from metamesh_services.assessor.english import with_plurals, words
from metamesh_services.assessor.targets import is_source

# From the most specialised to the least, which settles ties.
_TYPES = {
    "security": with_plurals(
        """security vulnerability cve exploit pentest penetration xss csrf injection owasp malware phishing
        encryption authentication authorization oauth credential secret firewall threat tls iam breach"""
    ),
    "debugging": with_plurals(
        """debug debugging bug crash crashing traceback exception error failing fail flaky segfault broken
        leak deadlock regression troubleshoot diagnose stacktrace fix hang timeout"""
    ),
    "devops": with_plurals(
        """deploy deployment kubernetes k8s kubectl docker dockerfile container helm terraform ansible ci
        ci/cd cluster pod nginx aws gcp azure gcloud server infrastructure prometheus grafana staging prod
        production dns systemd cron git rollout namespace ec2 s3 devops"""
    ),
    "data": with_plurals(
        """data dataset database sql csv table schema etl pandas dataframe spreadsheet statistic query
        postgres mysql warehouse analytics column row chart parquet redis db ml classifier forecasting
        prediction"""
    ),
    "code": with_plurals(
        """code codebase function class method refactor implement compile api endpoint library module python
        javascript typescript java rust golang c++ c# react html css regex algorithm script program unit
        repo repository backend frontend sdk compiler microservice lint linter monolith django app
        website mobile"""
    ),
    "research": with_plurals(
        """research investigate literature survey paper study compare comparison source citation evidence
        competitor market trend state-of-the-art"""
    ),
    "files": with_plurals("file directory folder subdirectory symlink disk path archive rm"),
    "math": with_plurals(
        "calculate compute equation integral derivative probability prove theorem solve factorial matrix"
    ),
    "writing": with_plurals(
        """draft essay email blog article poem story letter summarize summarise summary translate proofread
        paraphrase rephrase documentation readme changelog paragraph novel book whitepaper"""
    ),
    "planning": with_plurals("plan schedule itinerary roadmap agenda calendar meeting trip"),
}

SPECIALISTS = {
    "security": "security auditor",
    "debugging": "debugger",
    "devops": "devops engineer",
    "data": "data analyst",
    "code": "software engineer",
    "research": "researcher",
    "writing": "writer",
    "math": "mathematician",
    "planning": "planner",
}

_LARGE_VERBS = words(
    """audit implement build design architect refactor migrate port rewrite research investigate analyse
    analyze review conduct perform develop create write optimise optimize profile benchmark do run produce
    prepare train set diagnose debug find convert upgrade translate survey overhaul redesign harden carry"""
)
_SCALE = re.compile(
    r"\b(?:entire|whole|comprehensive|thorough(?:ly)?|in-depth|deep(?:[ -]dive| research| analysis)"
    r"|end[ -]to[ -]end|from scratch"
    r"|full(?:-stack| (?!path|name))|exhaustive|complete (?!the\b)|large-scale|production-(?:ready|grade)"
    r"|(?:across|all) (?:all |of )?(?:our|the) (?:\w+ )?(?:services|microservices|repos|repositories|modules)"
    r"|codebase|monorepo|monolith|architecture|distributed|multi-(?:region|tenant)|\d{2,4}[ -]page"
    r"|state of the art|extensive"
    r"|(?:system|platform|service|app|application|framework)(?= with [^,]{1,60}+,[^,]{1,60}+,))"
)
_LARGE_JOBS = re.compile(
    r"\b(?:security (?:audit|review|assessment)|(?:accessibility|compliance|performance) audit"
    r"|penetration test|pentest|threat model"
    r"|(?:literature|systematic) (?:review|survey)"
    r"|root[ -]cause analysis|(?:market|competitive|competitor) (?:research|analysis)"
    r"|due diligence|(?:data|etl|ci/cd) pipeline|^audit)"
)


def task_types(said: list[str]) -> dict[str, list[str]]:
    """The words behind each type, the best supported type first."""
    said = list(dict.fromkeys(said))
    found = {name: [word for word in said if word in known] for name, known in _TYPES.items()}
    found["code"] += filter(is_source, said)
    return {name: found[name] for name in sorted(found, key=lambda name: -len(found[name])) if found[name]}


def largeness(job: list[str], said: list[str]) -> list[str]:
    """The words that make `job` a large one, if any. `said` is the whole request."""
    if job[0] not in _LARGE_VERBS and job[0] not in ("i", "we"):
        return []
    text = " ".join(said)
    jobs = _LARGE_JOBS.findall(text)
    evidence = [*jobs, *map(str.strip, _SCALE.findall(text))]
    # To run the whole test suite, or a pipeline, is one command.
    undertakes = job[0] == "run" and any("pipeline" not in name for name in jobs)
    return [] if job[0] in ("find", "run") and len(evidence) < 2 and not undertakes else evidence
