"""Whether an escalation pages a person, which receivers are owed what, and when to try them again."""

from collections.abc import Iterable
from typing import NamedTuple

from metamesh.events.mesh import SHIFTS
from metamesh.runtime.settings import MINUTE
from metamesh_services.recovery.case import PAGE, Case
from metamesh_services.recovery.policy import family, policy_for
from metamesh_services.recovery.receivers import DEFAULT
from metamesh_services.recovery.records import Notice, Record
from metamesh_services.recovery.settings import RecoverySettings
from metamesh_services.recovery.wording import span

FIRST_PAUSE, LONGEST_PAUSE = 5, 10 * MINUTE


class Attempt(NamedTuple):
    """How a try ended. The receiver is to be left alone for `hold` seconds."""

    failure: str | None = None
    may_have_arrived: bool = False
    is_final: bool = False
    hold: float = 0.0


def receivers_for(settings: RecoverySettings, incident: Record) -> list[str]:
    if source := incident.detection:
        names = policy_for(settings, source.agent_name, source.kind, source.signal).receiver
    else:
        names = (DEFAULT, *incident.receivers)
    return [name for name in dict.fromkeys(names) if settings.receiver_named(name)]


def request(case: Case, incident: Record, due: float) -> None:
    if incident.mode == "enforce" and receivers_for(case.settings, incident):
        incident.page, incident.page_due, incident.page_held = "waiting", due, False
        incident.pages += 1


def include(fleet: Case, record: Record, receivers: Iterable[str], now: float) -> None:
    """A fleet incident pages in its members' place, so it must reach the owners of each."""
    if new := [name for name in receivers if name not in record.receivers]:
        record.receivers += new
        if record.page in ("sending", "done"):
            _owe(record, [n for n in receivers_for(fleet.settings, record) if n not in record.notices], now)
        elif record.page is None and record.state == "escalated":
            request(fleet, record, now)


def cancel(incident: Record) -> None:
    if incident.page:
        incident.page = "done"
    for notice in incident.notices.values():
        if notice.owed == "page":
            notice.owed = None
            notice.is_open |= notice.due is None


def _owe(incident: Record, receivers: Iterable[str], now: float) -> None:
    for name in receivers:
        notice = incident.notices.setdefault(name, Notice())
        notice.owed, notice.tries, notice.due = "page", 0, now
        incident.page = "sending"


def _trouble(settings: RecoverySettings, incident: Record) -> str:
    """Incidents with the same one share a page."""
    others = [name for name in receivers_for(settings, incident) if name != DEFAULT]
    return " ".join(["page", family(incident.kind), *sorted(others)])


def on_timer(case: Case, incident: Record, now: float) -> None:
    if incident.page != "waiting" or now < incident.page_due:
        return
    if case.silenced(now):
        incident.page_due = _after_silence(case, now)
    elif why := _why_not(case, incident):
        incident.page = "done"
        incident.log(now, "note", f"No page: {why}.")
    elif not (incident.detection and _waits_behind_another(case, incident, now)):
        _owe(incident, receivers_for(case.settings, incident), now)


def _after_silence(case: Case, now: float) -> float:
    return min(case.state.silenced_until, now + MINUTE)


def _why_not(case: Case, incident: Record) -> str | None:
    if incident.mode == "shadow" or not receivers_for(case.settings, incident):
        return "the settings no longer allow one"
    if incident.detection is None:
        return None
    if incident.fleet_id:
        return f"fleet incident {incident.fleet_id} covers this"
    # A shift ends by being learned, not by going away, so it is still news.
    if incident.state == "resolved" and (incident.kind not in SHIFTS or incident.page_held):
        return "it was resolved first"
    return None


def _waits_behind_another(case: Case, incident: Record, now: float) -> bool:
    """It is not dropped: once the other's resolution is sent, nobody would know of this one."""
    trouble, cooldown = _trouble(case.settings, incident), case.settings.page_cooldown
    if incident.page_held and trouble in case.state.open_pages:
        incident.page_due = now + max(cooldown, MINUTE)
    elif case.cools(trouble, incident.id, cooldown, now):
        if not incident.page_held:
            why = f"this agent paged for the same trouble within {span(cooldown)}"
            incident.log(now, "note", f"No page for now: {why}.")
        running = case.state.cooldowns[trouble]
        incident.page_held, incident.page_due = True, running.start + running.length + 1
    else:
        case.state.open_pages[trouble] = incident.id
        return False
    return True


def dispatch(case: Case, now: float) -> None:
    """The end of every step: queue the tries that are due, and set a timer for the rest."""
    for incident in case.incidents.values():
        if incident.state == "resolved":
            pages = case.state.open_pages
            case.state.open_pages = {trouble: id for trouble, id in pages.items() if id != incident.id}
        times = [incident.page_due] if incident.page == "waiting" and incident.page_due else []
        for name, notice in incident.notices.items():
            _advance(case, incident, name, notice, now)
            times += [notice.due] if notice.owed and notice.due is not None else []
        if incident.page == "sending" and all(each.owed != "page" for each in incident.notices.values()):
            incident.page = "done"
        if times:
            case.set_timer(PAGE, incident.id, min(times))


def _advance(case: Case, incident: Record, name: str, notice: Notice, now: float) -> None:
    if incident.state == "resolved" and notice.is_open and not notice.owed:
        notice.is_open = False
        if (receiver := case.settings.receiver_named(name)) and receiver.send_resolved:
            notice.owed, notice.tries, notice.due = "resolution", 0, now
    if not notice.owed or notice.due is None or now < notice.due:
        return
    if notice.owed == "page" and incident.mode == "shadow":
        notice.owed = None
        incident.log(now, "note", "No page: the settings no longer allow one.")
    elif notice.owed == "page" and case.silenced(now):
        notice.due = _after_silence(case, now)
    else:
        notice.due = None
        case.pages.append((incident, name))


def on_attempt(case: Case, incident: Record, name: str, attempt: Attempt, now: float) -> None:
    notice, settings = incident.notices[name], case.settings
    is_page = notice.owed == "page"
    whom = "the webhook" if name == DEFAULT and settings.webhook_url else f"the receiver {name}"
    notice.tries += 1
    notice.is_open |= is_page and attempt.may_have_arrived
    if attempt.failure is None:
        notice.owed = None
        what = "Paged a person through" if is_page else "Sent the resolution to"
        incident.log(now, "note", f"{what} {whom}.")
    elif attempt.is_final or notice.tries >= settings.webhook_tries:
        notice.owed = None
        tries = f"{notice.tries} {'try' if notice.tries == 1 else 'tries'}"
        incident.log(now, "note", f"Gave up on {whom} after {tries}: {attempt.failure}.")
        if is_page and DEFAULT not in incident.notices and settings.receiver_named(DEFAULT):
            _owe(incident, [DEFAULT], now)
    else:
        if notice.tries == 1:
            incident.log(
                now, "note", f"{whom.capitalize()} failed, and will be tried again: {attempt.failure}."
            )
        pause = min(FIRST_PAUSE * 2 ** min(notice.tries - 1, 20), LONGEST_PAUSE)
        notice.due = now + max(pause, attempt.hold)
