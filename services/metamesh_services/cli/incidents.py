"""`metamesh incidents`: the list, and each one's trail from evidence to result."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from metamesh.questions.recovery import INCIDENTS, IncidentRow, IncidentsRequest
from metamesh.questions.timelines import began_at, members_of, switch_status, switch_was_ended
from metamesh.runtime.bus import Bus
from metamesh.runtime.errors import StartError
from metamesh.runtime.settings import Settings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import counted, out, print_json, say, state, table, text

PAGE = 50
AGENTS_SHOWN = 8

# The members of fleet incidents, by the fleet incident's id.
Members = Mapping[str, Sequence[IncidentRow]]


def _subject(incident: IncidentRow) -> str:
    return incident.agent_name or f"fleet ({counted(incident.agent_count, 'agent')})"


async def read_members(bus: Bus, incidents: Sequence[IncidentRow]) -> Members:
    return {each.incident_id: await members_of(bus, each) for each in incidents if not each.agent_name}


def _switch(incident: IncidentRow) -> str | None:
    if incident.awaits_approval:
        return "awaiting approval"
    status = switch_status(incident)
    return f"{status} and ended" if status and switch_was_ended(incident) else status


def _switches(incident: IncidentRow, members: Sequence[IncidentRow]) -> str | None:
    """What came of the incident's switch, or for a fleet incident how many of each."""
    if incident.agent_name:
        return _switch(incident)
    counts = Counter(filter(None, map(_switch, members)))
    return ", ".join(f"{count:,} {status}" for status, count in counts.items()) or None


def show_incidents(incidents: Sequence[IncidentRow], members: Members) -> None:
    rows = []
    for each in incidents:
        own = members.get(each.incident_id, ())
        about = each.incident_id, _subject(each), each.kind, each.signal
        rows.append((*about, state(each.state), _switches(each, own), began_at(each, own)))
    table(("incident", "agent", "kind", "signal", "state", "switch", "since (UTC)"), rows)
    for each in incidents:
        if each.advice and each.agent_name:
            say(text(f"{each.agent_name}:", "cyan"), each.advice)


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _show_proof(incident: IncidentRow, in_full: bool) -> None:
    if incident.labels:
        say("  labels:" if incident.run_id else "  segment:", _pairs(incident.labels))
    if incident.coincides_with:
        say("  coincides with:", _pairs(incident.coincides_with))
    if incident.trace_link and not any(example.get("trace_link") for example in incident.examples):
        say("  trace:", incident.trace_link)
    for example in incident.examples:
        if in_full or (example.get("trace_link") and example.get("side") != "before"):
            ids = {name: example[name] for name in ("output_id", "run_id", "trace_id") if example.get(name)}
            say(f"  example {example.get('side', 'after')}:", example.get("trace_link") or _pairs(ids))
        for name in ("task", "output", "error") if in_full else ():
            if name in example:
                say(text(f"    {name}:", "dim"), example[name])


def _show_trail(incident: IncidentRow, members: Sequence[IncidentRow], in_full: bool) -> None:
    about = {"signal": incident.signal, "run": incident.run_id}
    about |= {"model": incident.model, "protocol": incident.protocol_name}
    say(
        text(_subject(incident), "bold cyan"),
        incident.kind,
        state(incident.state),
        "" if incident.mode == "enforce" else f"({incident.mode})",
        text(incident.incident_id, "dim"),
        text(", ".join(f"{name} {value}" for name, value in about.items() if value), "dim"),
    )
    if shown := incident.agents if in_full else incident.agents[:AGENTS_SHOWN]:
        left = incident.agent_count - len(shown)
        say("  agents:", ", ".join(shown), f"and {left:,} more" if left else "")
    say("  since:", f"{began_at(incident, members):%Y-%m-%d %H:%M:%S} UTC")
    if switch := _switches(incident, members):
        say("  switch:", switch)
    # A fleet incident keeps its request for approval after the decision, so its members are believed.
    if incident.advice:
        say("  advice:", text(incident.advice, "yellow"))
    _show_proof(incident, in_full)
    for entry in incident.timeline:
        say(text(f"  {entry.time:%Y-%m-%d %H:%M:%S}", "dim"), f"{entry.what:<9}", entry.summary)
        if in_full:
            details = entry.detail.get("evidence") or entry.detail.get("params") or {}
            for name, value in details.items():
                say(text(f"{'':32}{name}: {json.dumps(value, ensure_ascii=False)}", "dim"))
    for note in incident.notes:
        author = f"{note.token_name or 'an operator'} wrote:"
        say(text(f"  {note.time:%Y-%m-%d %H:%M:%S}", "dim"), text(author, "bold"), note.text)
    out.print()


async def list_incidents(settings: Settings, request: IncidentsRequest, limit: int, as_json: bool) -> None:
    found: list[IncidentRow] = []
    cursor = None
    async with connected(settings) as bus:
        while len(found) < limit:
            size = min(PAGE, limit - len(found))
            page = await bus.ask(INCIDENTS, request.model_copy(update={"limit": size, "cursor": cursor}))
            found += page.items
            if not (cursor := page.next):
                break
        members = {} if as_json else await read_members(bus, found)
    if request.incident_id and not found:
        raise StartError(f"There is no incident {request.incident_id!r}.")
    for incident in found:
        if as_json:
            print_json(incident)
        else:
            _show_trail(incident, members.get(incident.incident_id, ()), bool(request.incident_id))
    if not as_json and (cursor or not found):
        say(text("There are more; raise --limit." if found else "No incidents.", "dim"))
