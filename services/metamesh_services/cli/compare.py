"""`metamesh compare`: two versions of an agent side by side."""

import asyncio
import time

from metamesh.questions.base import AskError
from metamesh.questions.watchdog import COMPARE, CompareRequest, Comparison, Estimate
from metamesh.runtime.bus import Bus
from metamesh.runtime.settings import Settings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import err, print_json, say, table, text
from metamesh_services.cli.views import level

# Status 2 is any command's error.
EXIT_STATUS = {"no_worse": 0, "worse": 1, "too_soon": 3, "unverified": 3}
ASK_EVERY = 2.0
_COLOURS = {
    "worse": "red",
    "too_soon": "yellow",
    "unverified": "yellow",
    "no_worse": "green",
    "better": "green",
}


def _shown(estimate: Estimate, unit: str, signal: str) -> str | None:
    mean, low, high = (level(value, unit, signal) for value in (estimate.mean, estimate.low, estimate.high))
    return mean and f"{mean} ({low} to {high}, n={estimate.count:,})"


async def _wait(bus: Bus, request: CompareRequest, seconds: float) -> Comparison:
    """A pipeline may ask before the release has had its first event, or while a worker restarts."""
    deadline, said = time.monotonic() + seconds, None
    while time.monotonic() + ASK_EVERY < deadline:
        try:
            if (found := await bus.ask(COMPARE, request)).is_final:
                return found
            waiting_for = found.summary
        except AskError as error:
            if error.code not in ("not_found", "unavailable"):
                raise
            waiting_for = str(error)
        if said != (said := waiting_for):
            say(text(f"Waiting: {waiting_for}", "dim"), to=err)
        await asyncio.sleep(ASK_EVERY)
    return await bus.ask(COMPARE, request)


async def compare(settings: Settings, request: CompareRequest, seconds: float, as_json: bool) -> int:
    async with connected(settings) as bus:
        found = await _wait(bus, request, seconds)
    if as_json:
        print_json(found)
    else:
        say(text(found.summary, _COLOURS[found.verdict]))
        rows = [
            (
                each.signal,
                _shown(each.baseline, each.unit, each.signal),
                _shown(each.candidate, each.unit, each.signal),
                text(each.verdict.replace("_", " "), _COLOURS[each.verdict]),
            )
            for each in found.signals
        ]
        table(("signal", "baseline", "candidate", "the candidate is"), rows)
        if found.graded:
            say(text(found.graded))
        for change in found.changes:
            say("Changed:", text(change))
        for gap in found.unmeasured:
            say(text(f"Not measured: {gap}", "yellow"))
    return EXIT_STATUS[found.verdict]
