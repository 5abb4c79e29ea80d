"""`metamesh compare`: two versions of an agent side by side."""

from metamesh.questions.watchdog import COMPARE, CompareRequest, Estimate
from metamesh.runtime.settings import Settings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import print_json, say, table, text
from metamesh_services.cli.views import level

# Status 2 is any command's error.
EXIT_STATUS = {"no_worse": 0, "worse": 1, "too_soon": 3}
_COLOURS = {"worse": "red", "too_soon": "yellow", "no_worse": "green", "better": "green"}


def _shown(estimate: Estimate, unit: str) -> str | None:
    mean, low, high = (level(value, unit) for value in (estimate.mean, estimate.low, estimate.high))
    return mean and f"{mean} ({low} to {high}, n={estimate.count:,})"


async def compare(settings: Settings, request: CompareRequest, as_json: bool) -> int:
    async with connected(settings) as bus:
        found = await bus.ask(COMPARE, request)
    if as_json:
        print_json(found)
    else:
        say(text(found.summary, _COLOURS[found.verdict]))
        rows = [
            (
                each.signal,
                _shown(each.baseline, each.unit),
                _shown(each.candidate, each.unit),
                text(each.verdict.replace("_", " "), _COLOURS[each.verdict]),
            )
            for each in found.signals
        ]
        table(("signal", "baseline", "candidate", "the candidate is"), rows)
    return EXIT_STATUS[found.verdict]
