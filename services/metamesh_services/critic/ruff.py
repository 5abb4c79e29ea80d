"""Runs ruff over many pieces of code at once. It reads no configuration, and only parses the code."""

import json
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import structlog
from ruff import find_ruff_bin  # type: ignore[import-untyped]

from metamesh_services.critic.checks.python import Diagnostic

log = structlog.get_logger()

TIMEOUT = 20
# Ruff holds a run's diagnostics in memory, which for nonsense is up to 600 bytes for each character.
RUN_CHARACTERS = 100_000
MAX_DIAGNOSTICS = 50
# A long block with this many syntax errors in its opening is no Python, and the rest is not read.
OPENING, HOPELESS = 4000, 20
_OPTIONS = (
    "--isolated",
    "--no-cache",
    "--no-fix",
    "--no-respect-gitignore",
    # Code under review does not get to excuse itself.
    "--ignore-noqa",
    "--exit-zero",
    "--target-version=py314",
    "--output-format=json-lines",
)
_program = cache(find_ruff_bin)


def _run(sources: Sequence[str], rules: Iterable[str]) -> dict[str, list[Diagnostic]]:
    with tempfile.TemporaryDirectory(prefix="metamesh-critic-") as folder:
        for number, source in enumerate(sources):
            Path(folder, f"block{number}.py").write_bytes(source.encode(errors="replace"))
        command = [_program(), "check", *_OPTIONS, f"--select={','.join(rules)}", "."]
        # One thread, and none of the RUFF_ variables of whoever started the worker.
        environment = {"RAYON_NUM_THREADS": "1"}
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as ruff:
            timer = threading.Timer(TIMEOUT, ruff.kill)
            timer.start()
            try:
                found = _diagnostics(ruff.stdout or (), len(sources))
                ruff.wait()
            finally:
                timer.cancel()
    if ruff.returncode:
        raise subprocess.CalledProcessError(ruff.returncode, "ruff")
    return dict(zip(sources, found, strict=True))


def _diagnostics(lines: Iterable[bytes], blocks: int) -> list[list[Diagnostic]]:
    """The first few of each block. A message that recurs is one flaw, at its first line."""
    errors: list[list[Diagnostic]] = [[] for _ in range(blocks)]
    others: list[dict[str, Diagnostic]] = [{} for _ in range(blocks)]
    # The last line of a ruff that was killed may be half of one.
    for row in (json.loads(line) for line in lines if line.endswith(b"\n")):
        number = int(row["filename"].rpartition("block")[2].removesuffix(".py"))
        code = row["code"] if row["code"] not in (None, "invalid-syntax") else ""
        name = row.get("name") or (row["url"] or "").rpartition("/")[2]
        diagnostic = Diagnostic(code, name, row["message"], row["location"]["row"])
        if not code and len(errors[number]) < HOPELESS:
            errors[number].append(diagnostic)
        elif code and len(others[number]) < MAX_DIAGNOSTICS:
            others[number].setdefault(diagnostic.message, diagnostic)
    return [broken or list(found.values()) for broken, found in zip(errors, others, strict=True)]


def _isolating(sources: Sequence[str], rules: Iterable[str]) -> dict[str, list[Diagnostic]]:
    """A source that makes ruff crash or hang costs the others nothing."""
    try:
        return _run(sources, rules)
    except subprocess.CalledProcessError as error:
        if half := len(sources) // 2:
            return _isolating(sources[:half], rules) | _isolating(sources[half:], rules)
        log.warning("ruff could not analyse a block of code", status=error.returncode)
        return {sources[0]: []}


def _runs(sources: Iterable[str]) -> Iterator[list[str]]:
    run: list[str] = []
    size = 0
    for source in sources:
        if run and size + len(source) > RUN_CHARACTERS:
            yield run
            run, size = [], 0
        run.append(source)
        size += len(source)
    if run:
        yield run


def _in_runs(sources: Iterable[str], rules: Iterable[str]) -> dict[str, list[Diagnostic]]:
    return {source: found for run in _runs(sources) for source, found in _isolating(run, rules).items()}


def lint(sources: Sequence[str], rules: Iterable[str]) -> dict[str, list[Diagnostic]]:
    """What ruff finds in each of `sources`: its syntax errors, or else the rest."""
    long = [source for source in sources if len(source) > 4 * OPENING]
    openings = _in_runs({source[:OPENING] for source in long}, rules)
    opened = {source: openings[source[:OPENING]] for source in long}
    hopeless = {
        source: found for source, found in opened.items() if len(found) == HOPELESS and not found[0].code
    }
    return hopeless | _in_runs((source for source in sources if source not in hopeless), rules)
