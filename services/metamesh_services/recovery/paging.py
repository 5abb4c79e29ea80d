"""Whether an escalation pages a person, which receivers are owed what, and when to try them again."""

from collections.abc import Iterable
from typing import NamedTuple

from metamesh.events.mesh import SHIFTS
from metamesh.runtime.settings import MINUTE
from metamesh_services.recovery.case import PAGE, Case
from metamesh_services.recovery.policy import family, policy_for
from metamesh_services.recovery.receivers import DEFAULT
from metamesh_services.recovery.records import IncidentRecord, Notification
from metamesh_services.recovery.settings import RecoverySettings
from metamesh_services.recovery.wording import span

FIRST_PAUSE, LONGEST_PAUSE = 5, 10 * MINUTE


class Attempt(NamedTuple):
    """How a try ended. The receiver is to be left alone for `hold` seconds."""

    failure: str | None = None
    may_have_arrived: bool = False
    is_final: bool = False
    hold: float = 0.0


def receivers_for(settings: RecoverySettings, incident: IncidentRecord) -> list[str]:
    if source := incident.detection:
        names = policy_for(settings, source.agent_name, source.kind, source.signal).receiver
    else:
        told = {name for own in incident.paged_by.values() for name in own}
        names = tuple(name for name in (DEFAULT, *incident.receivers) if name not in told)
    return [name for name in dict.fromkeys(names) if settings.receiver_named(name)]


def request(case: Case, incident: IncidentRecord, due: float) -> None:
    if incident.mode != "shadow" and receivers_for(case.settings, incident):
        incident.page, incident.page_due, incident.page_held = "waiting", due, False
        incident.pages += 1


def include(fleet: Case, record: IncidentRecord, receivers: Iterable[str], now: float) -> None:
    """A fleet incident pages in its members' place, so it must reach the owners of each."""
    if new := [name for name in receivers if name not in record.receivers]:
        record.receivers += new
        if record.page in ("sending", "done"):
            _owe(
                record,
                [n for n in receivers_for(fleet.settings, record) if n not in record.notifications],
                now,
            )
        elif record.page is None and record.state == "escalated":
            request(fleet, record, now)


def cancel(incident: IncidentRecord) -> None:
    if incident.page:
        incident.page = "done"
    for notification in incident.notifications.values():
        if notification.owed == "page":
            notification.owed = None
            notification.is_open |= notification.due is None


def _owe(incident: IncidentRecord, receivers: Iterable[str], now: float) -> None:
    for name in receivers:
        notification = incident.notifications.setdefault(name, Notification())
        notification.owed, notification.tries, notification.due = "page", 0, now
        incident.page = "sending"


def _trouble(settings: RecoverySettings, incident: IncidentRecord) -> str:
    """Incidents with the same one share a page."""
    others = [name for name in receivers_for(settings, incident) if name != DEFAULT]
    return " ".join(["page", family(incident.kind), *sorted(others)])


def on_timer(case: Case, incident: IncidentRecord, now: float) -> None:
    if incident.page != "waiting" or now < incident.page_due:
        return
    if case.silenced(now):
        incident.page_due = _after_silence(case, now)
    elif why := _why_not(case, incident):
        incident.page = "done"
        incident.log(now, "note", f"No page: {why}.")
    elif incident.state == "mitigating" or not (
        incident.detection and _waits_behind_another(case, incident, now)
    ):
        _owe(incident, receivers_for(case.settings, incident), now)


def _after_silence(case: Case, now: float) -> float:
    return min(case.state.silenced_until, now + MINUTE)


def _why_not(case: Case, incident: IncidentRecord) -> str | None:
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


def _waits_behind_another(case: Case, incident: IncidentRecord, now: float) -> bool:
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
        _follow_renames(case.settings, incident)
        for name, notification in incident.notifications.items():
            _advance(case, incident, name, notification, now)
            times += [notification.due] if notification.owed and notification.due is not None else []
        if incident.page == "sending" and all(
            each.owed != "page" for each in incident.notifications.values()
        ):
            incident.page = "done"
        if times:
            case.set_timer(PAGE, incident.id, min(times))


def _follow_renames(settings: RecoverySettings, incident: IncidentRecord) -> None:
    """An alert is closed where it was opened, whatever its receiver is called by then."""
    if not incident.notifications:
        return
    addresses = {
        name: each.address for name in settings.receiver_names if (each := settings.receiver_named(name))
    }
    for name, notification in list(incident.notifications.items()):
        renamed = (new for new, address in addresses.items() if address == notification.address)
        if name in addresses:
            notification.address = addresses[name]
        elif (new := next(renamed, None)) and new not in incident.notifications:
            incident.notifications[new] = incident.notifications.pop(name)
            notification.due = notification.due or 0.0


def stand_in(record: IncidentRecord, now: float) -> IncidentRecord | None:
    """What must outlive a forgotten agent's incident to close its alerts. It holds nothing of the agent."""
    opened = {
        name: Notification(is_open=True, address=each.address)
        for name, each in record.notifications.items()
        if each.is_open or each.owed
    }
    if not opened:
        return None
    return IncidentRecord(
        id=f"{record.id}x",
        stands_for=record.id,
        kind=record.kind,
        state="resolved",
        summary="The agent was forgotten.",
        opened_at=record.opened_at,
        updated_at=now,
        pages=record.pages,
        notifications=opened,
        closed=True,
    )


def _advance(case: Case, incident: IncidentRecord, name: str, notification: Notification, now: float) -> None:
    if incident.state == "resolved" and notification.is_open and not notification.owed:
        notification.is_open = False
        if (receiver := case.settings.receiver_named(name)) and receiver.send_resolved:
            notification.owed, notification.tries, notification.due = "resolution", 0, now
    if not notification.owed or notification.due is None or now < notification.due:
        return
    if notification.owed == "page" and incident.mode == "shadow":
        notification.owed = None
        incident.log(now, "note", "No page: the settings no longer allow one.")
    elif notification.owed == "page" and case.silenced(now):
        notification.due = _after_silence(case, now)
    else:
        notification.due = None
        case.pages.append((incident, name))


def on_attempt(case: Case, incident: IncidentRecord, name: str, attempt: Attempt, now: float) -> None:
    notification, settings = incident.notifications[name], case.settings
    is_page = notification.owed == "page"
    whom = "the webhook" if name == DEFAULT and settings.webhook_url else f"the receiver {name}"
    notification.tries += 1
    notification.is_open |= is_page and attempt.may_have_arrived
    if attempt.failure is None:
        notification.owed = None
        what = "Paged a person through" if is_page else "Sent the resolution to"
        incident.log(now, "note", f"{what} {whom}.")
    elif attempt.is_final or notification.tries >= settings.webhook_tries:
        notification.owed = None
        tries = f"{notification.tries} {'try' if notification.tries == 1 else 'tries'}"
        incident.log(now, "note", f"Gave up on {whom} after {tries}: {attempt.failure}.")
        if is_page and DEFAULT not in incident.notifications and settings.receiver_named(DEFAULT):
            _owe(incident, [DEFAULT], now)
    else:
        if notification.tries == 1:
            incident.log(
                now, "note", f"{whom.capitalize()} failed, and will be tried again: {attempt.failure}."
            )
        pause = min(FIRST_PAUSE * 2 ** min(notification.tries - 1, 20), LONGEST_PAUSE)
        notification.due = now + max(pause, attempt.hold)
