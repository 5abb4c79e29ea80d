"""`metamesh impact` and `metamesh export`: what an incident touched, and its bad outputs."""

import sys
from typing import NamedTuple

from metamesh.questions.base import REPLICAS, Nothing
from metamesh.runtime.bus import Bus
from metamesh.runtime.clock import Clock, WallClock
from metamesh.runtime.errors import StartError
from metamesh.runtime.settings import Settings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import counted, err, print_json, say, table, text
from metamesh_services.gateway.impact import export
from metamesh_services.gateway.impact.scan import scan


class _Access(NamedTuple):
    settings: Settings
    bus: Bus
    clock: Clock


async def _may_export(settings: Settings, bus: Bus) -> bool:
    """The running mesh's `store_text` holds, even if this command was not given its settings."""
    return settings.store_text and (await bus.ask(REPLICAS, Nothing())).store_text


async def show_impact(settings: Settings, incident_id: str, seconds: float, as_json: bool) -> None:
    async with connected(settings) as bus:
        found = await scan(_Access(settings, bus, WallClock()), bus, incident_id, seconds)
        impact = found.impact(await _may_export(settings, bus))
    if as_json:
        print_json(impact)
        return
    if impact.since:
        until = f"{impact.until:%Y-%m-%d %H:%M:%S} UTC" if impact.until else "now"
        say(f"From {impact.since:%Y-%m-%d %H:%M:%S} UTC until {until}:")
    sides = {"touched": impact.touched, "known to be bad": impact.bad}
    rows = [(name, each.outputs, each.conversations, each.users) for name, each in sides.items()]
    table(("", "outputs", "conversations", "users"), rows)
    if impact.flaws:
        say("Flaws:", ", ".join(f"{name} {count:,}" for name, count in impact.flaws.items()))
    if impact.gaps:
        say(text(" ".join(["These counts are lower bounds.", *impact.gaps]), "yellow"))


async def export_outputs(settings: Settings, incident_id: str, seconds: float, everything: bool) -> int:
    """Return the exit status: 1 if some outputs may be missing."""
    async with connected(settings) as bus:
        access = _Access(settings, bus, WallClock())
        found = await scan(access, bus, incident_id, seconds)
        if not await _may_export(settings, bus):
            raise StartError(f"{export.NO_TEXT.capitalize()}.")
        chosen = found.outputs if everything else found.bad
        async for lines in export.lines(access, chosen):
            sys.stdout.buffer.write(lines)
    say(f"Exported {len(chosen):,} of the {counted(len(found.outputs), 'output')} that it touched.", to=err)
    if found.gaps:
        say(text(" ".join(["Some may be missing.", *found.gaps]), "yellow"), to=err)
    return int(bool(found.gaps))
