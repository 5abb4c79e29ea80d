"""Whether an escalation pages a person, and when to try the webhook again."""

from metamesh.events.mesh import SHIFTS
from metamesh.runtime.settings import MINUTE
from metamesh_services.recovery.case import PAGE, Case
from metamesh_services.recovery.policy import family
from metamesh_services.recovery.records import Record
from metamesh_services.recovery.wording import span

FIRST_PAUSE, LONGEST_PAUSE = 5, 10 * MINUTE


def request(case: Case, incident: Record, due: float) -> None:
    if case.settings.webhook_url and incident.mode == "enforce":
        incident.page, incident.page_tries = "waiting", 0
        incident.pages += 1
        case.set_timer(PAGE, incident.id, due)


def cancel(case: Case, incident: Record) -> None:
    if incident.page:
        incident.page = "done"
        case.set_timer(PAGE, incident.id, None)


def on_timer(case: Case, incident: Record, now: float) -> None:
    if incident.page not in ("waiting", "sending"):
        return
    if case.silenced(now):
        case.set_timer(PAGE, incident.id, min(case.state.silenced_until, now + MINUTE))
    elif why := _why_not(case, incident, now):
        incident.page = "done"
        incident.log(now, "note", f"No page: {why}.")
    else:
        incident.page = "sending"
        case.pages.append(incident)


def _why_not(case: Case, incident: Record, now: float) -> str | None:
    if incident.mode == "shadow" or not case.settings.webhook_url:
        return "the settings no longer allow one"
    if incident.page == "sending" or incident.detection is None:
        return None
    if incident.fleet_id:
        return f"fleet incident {incident.fleet_id} covers this"
    # A shift ends by being learned, not by going away, so it is still news.
    if incident.state == "resolved" and incident.kind not in SHIFTS:
        return "it was resolved first"
    if case.cools(f"page {family(incident.kind)}", incident.id, case.settings.page_cooldown, now):
        return f"this agent paged for the same trouble within {span(case.settings.page_cooldown)}"
    return None


def on_sent(case: Case, incident: Record, failure: str | None, now: float) -> None:
    incident.page_tries += 1
    if failure is None:
        incident.page = "done"
        incident.log(now, "note", "Paged a person through the webhook.")
    elif incident.page_tries >= case.settings.webhook_tries:
        incident.page = "done"
        incident.log(now, "note", f"Gave up on the webhook after {incident.page_tries} tries: {failure}.")
    else:
        if incident.page_tries == 1:
            incident.log(now, "note", f"The webhook failed, and will be tried again: {failure}.")
        pause = min(FIRST_PAUSE * 2 ** min(incident.page_tries - 1, 20), LONGEST_PAUSE)
        case.set_timer(PAGE, incident.id, now + pause)
