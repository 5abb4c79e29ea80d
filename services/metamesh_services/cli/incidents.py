"""`metamesh incidents`: the list, and each one's trail from evidence to result."""

from collections.abc import Sequence

from metamesh.questions.recovery import INCIDENTS, IncidentRow, IncidentsRequest
from metamesh.runtime.errors import StartError
from metamesh.runtime.settings import Settings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import counted, out, print_json, say, state, table, text

PAGE = 50


def _subject(incident: IncidentRow) -> str:
    return incident.agent_name or f"fleet ({counted(len(incident.agents), 'agent')})"


def show_incidents(incidents: Sequence[IncidentRow]) -> None:
    rows = [(i.incident_id, _subject(i), i.kind, state(i.state), i.opened_at) for i in incidents]
    table(("incident", "agent", "kind", "state", "opened (UTC)"), rows)


def _show_trail(incident: IncidentRow) -> None:
    say(
        text(_subject(incident), "bold cyan"),
        incident.kind,
        state(incident.state),
        text(incident.incident_id, "dim"),
    )
    for entry in incident.timeline:
        say(text(f"  {entry.time:%Y-%m-%d %H:%M:%S}", "dim"), f"{entry.what:<9}", entry.summary)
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
    if request.incident_id and not found:
        raise StartError(f"There is no incident {request.incident_id!r}.")
    for incident in found:
        print_json(incident) if as_json else _show_trail(incident)
    if not as_json and (cursor or not found):
        say(text("There are more; raise --limit." if found else "No incidents.", "dim"))
