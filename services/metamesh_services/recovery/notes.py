"""People's notes on an incident. They are kept apart from its timeline, which drops old entries."""

from metamesh.clipping import clip
from metamesh.credentials import masked
from metamesh.events.base import moment
from metamesh.questions.base import AskError, Done
from metamesh.questions.recovery import Note, NoteRequest
from metamesh.runtime.worker import Worker
from metamesh_services.recovery import views
from metamesh_services.recovery.cases import Cases
from metamesh_services.recovery.store import Records, owner_of

# So that an incident with all its notes fits in one answer.
MAX_NOTES = 50


async def add(worker: Worker[Records], cases: Cases, request: NoteRequest) -> Done:
    """A resolved incident takes notes too, as for a post-mortem."""
    missing = AskError("not_found", f"there is no incident {clip(request.incident_id, 80)!r}")
    if (found := await views.find(worker.store, request.incident_id)) is None:
        raise missing
    async with worker.updating():
        tx, now = await worker.cache.agent(owner_of(found)), worker.mesh.clock.now()
        async with cases.step(tx, [found.id], now) as case:
            incident = case.incidents.get(found.id)
            if has_room := incident is not None and len(incident.notes) < MAX_NOTES:
                note = Note(time=moment(now), text=masked(request.text), token_name=request.token_name)
                case.incidents[found.id].notes.append(note)
    if incident is None:
        raise missing
    if not has_room:
        raise AskError("bad_request", f"incident {found.id} already has {MAX_NOTES} notes, the most allowed")
    return Done(message=f"Added the note to incident {found.id}.")
