"""Runs ruff over many pieces of code at once. It reads no configuration, and only parses the code."""

import json
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import structlog
from ruff import find_ruff_bin  # type: ignore[import-untyped]

from metamesh_services.critic.checks.python import Diagnostic

log = structlog.get_logger()

TIMEOUT = 20
_OPTIONS = (
    "--isolated",
    "--no-cache",
    "--no-fix",
    "--no-respect-gitignore",
    # Code under review does not get to excuse itself.
    "--ignore-noqa",
    "--exit-zero",
    "--target-version=py314",
    "--output-format=json",
)
_program = cache(find_ruff_bin)


def _run(sources: Sequence[str], rules: Iterable[str]) -> dict[str, list[Diagnostic]]:
    with tempfile.TemporaryDirectory(prefix="metamesh-critic-") as folder:
        for number, source in enumerate(sources):
            Path(folder, f"block{number}.py").write_bytes(source.encode(errors="replace"))
        command = [_program(), "check", *_OPTIONS, f"--select={','.join(rules)}", "."]
        # One thread, and none of the RUFF_ variables of whoever started the worker.
        environment = {"RAYON_NUM_THREADS": "1"}
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, timeout=TIMEOUT, check=True
        )
    found: dict[str, list[Diagnostic]] = {source: [] for source in sources}
    for row in json.loads(done.stdout):
        code = row["code"] if row["code"] not in (None, "invalid-syntax") else ""
        name = row.get("name") or (row["url"] or "").rpartition("/")[2]
        source = sources[int(Path(row["filename"]).stem.removeprefix("block"))]
        found[source].append(Diagnostic(code, name, row["message"], row["location"]["row"]))
    return found


def lint(sources: Sequence[str], rules: Iterable[str]) -> dict[str, list[Diagnostic]]:
    """What ruff finds in each of `sources`. One that makes it crash or hang costs the others nothing."""
    if not sources:
        return {}
    try:
        return _run(sources, rules)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        if half := len(sources) // 2:
            return lint(sources[:half], rules) | lint(sources[half:], rules)
        log.warning("ruff could not analyse a block of code", error=type(error).__name__)
        return {sources[0]: []}
