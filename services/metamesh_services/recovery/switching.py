"""Steers a standing switch by the watchdog's reports: its share, its renewal and its end.

A switch is a lease, so that agents return to the primary if the mesh is down. It is renewed for as long as an
incident needs it and the primary's share shows that the primary is still bad.
"""

from metamesh.events import Action, Detection, RecoveryAction
from metamesh.events.base import epoch, moment
from metamesh.events.internal import SwitchReport, SwitchStatus
from metamesh_services.recovery import paging
from metamesh_services.recovery.case import SWITCH, Case
from metamesh_services.recovery.records import IncidentRecord, LatestSwitch
from metamesh_services.recovery.wording import span

# The fallback's share of the traffic. One that began on a larger share keeps that while the primary is bad.
SHARES: dict[SwitchStatus, float] = {
    "open": 0.5,
    "leaning": 0.8,
    "better": 0.95,
    "recovering": 0.5,
    "no_better": 0.0,
    "primary_back": 0.0,
}
# A primary fails outright from this share of failures, and the fallback then takes nearly all at once.
OUTRIGHT = 0.6
_FAILURES = ("empty", "refusal", "truncated", "malformed", "garbled", "canned", "run_failure", "no_tools")
# A switch is renewed when this share of its life is left.
RENEW_AT = 0.2


def first_share(detection: Detection) -> float:
    failing = detection.evidence.get("recent_mean") if detection.signal in _FAILURES else None
    is_outright = isinstance(failing, int | float) and failing >= OUTRIGHT and not detection.labels
    return SHARES["better" if is_outright else "open"]


def life(case: Case, now: float) -> tuple[int, float]:
    """How many leases have come before the next without the primary recovering, and how long it lasts."""
    settings, switch = case.settings, case.state.switch
    goes_on = switch and switch.applied and now - switch.until <= settings.retry_primary_max
    tries = switch.tries + 1 if switch and goes_on else 0
    longest = max(settings.retry_primary_max, settings.retry_primary_after)
    return tries, min(settings.retry_primary_after * 2 ** min(tries, 40), longest)


def standing(case: Case, now: float) -> LatestSwitch | None:
    return switch if (switch := case.state.switch) and now < switch.until else None


def holders(case: Case) -> list[IncidentRecord]:
    """A step with a standing switch holds all the agent's live incidents, but for those of runs."""
    return [each for each in case.incidents.values() if each.switched and not each.closed]


def begin(case: Case, action: Action, now: float) -> None:
    before, params = standing(case, now), action.params
    # Two incidents may order the same switch before the agent has answered either.
    same = before.action_ids[-4:] if before and before.model == params["model"] else []
    case.state.switch = LatestSwitch(
        model=params["model"],
        until=epoch(action.expires_at),
        tries=life(case, now)[0],
        action_ids=[*same, action.id or ""],
        share=params["share"],
        first_share=params["share"],
        issued_at=now,
        has_control=True,
    )


def on_report(case: Case, report: SwitchReport, now: float) -> None:
    if not (switch := standing(case, now)) or switch.model != report.model:
        return
    switch.status, switch.reason = report.status, report.reason
    switch.is_verified, switch.has_control = report.is_verified, report.has_control
    # Its outputs have shown it, whatever it has reported.
    switch.applied |= report.status not in ("no_better", "primary_back")
    for incident in holders(case):
        case.touch(incident)
        if report.status == "no_better" and incident.state != "resolved":
            incident.advice = f"The switch to {switch.model} was withdrawn. {report.reason}"
            incident.log(now, "note", incident.advice)
            incident.switched = False
            incident.start_rung(len(case.policy(incident.source).ladder) - 1)
            incident.confirmed_at = now


def _wanted(case: Case, switch: LatestSwitch) -> tuple[float, str]:
    share = SHARES[switch.status]
    if switch.is_kept:
        return (1.0 if share else 0.0), switch.reason
    if share and not holders(case):
        return 0.0, "no incident needs the fallback any more"
    return share if switch.status == "recovering" else share and max(share, switch.first_share), switch.reason


def next_order(case: Case, now: float) -> Action | None:
    """The action that brings the standing switch in line with what is known, if one is needed."""
    if not (switch := standing(case, now)):
        return None
    share, why = _wanted(case, switch)
    renew_at = switch.until - RENEW_AT * (switch.until - switch.issued_at)
    may_renew = switch.applied and switch.has_control and not switch.is_kept
    case.set_timer(SWITCH, "", renew_at if may_renew and now < renew_at else None)
    if share and (case.silenced(now) or not switch.applied):
        return None
    if share and may_renew and now >= renew_at:
        return order(case, switch, share, why or "the primary is still bad", now, now + life(case, now)[1])
    return order(case, switch, share, why, now, switch.until) if share != switch.share else None


def order(case: Case, switch: LatestSwitch, share: float, why: str, now: float, until: float) -> Action:
    last = case.state.standing[RecoveryAction.SWITCH_MODEL]
    reason = f"{share:.0%} of traffic stays on {switch.model}" if share else "Back to the primary"
    return last.model_copy(
        update={
            "id": f"{switch.action_ids[-1]}.{switch.orders + 1}",
            "timestamp": moment(now),
            "params": last.params | {"share": share} if share else {"model": None},
            "reason": f"{reason}: {why.rstrip('.')}.",
            "expires_at": moment(until),
        }
    )


def issue(case: Case, action: Action, now: float) -> None:
    switch, share, until = case.state.switch, action.params.get("share", 0.0), epoch(action.expires_at)
    assert switch
    case.issue(action, now)
    detail = action.model_dump(mode="json", include={"action", "params", "mode", "expires_at"})
    summary = (
        f"switch_model to {switch.model} on {share:.0%} of traffic"
        if share
        else "switch_model back to the primary"
    )
    for incident in case.incidents.values():
        if incident.id == switch.incident_id and share != switch.share:
            incident.log(now, "action", summary, action.id, reason=action.reason, **detail)
    if until > switch.until:
        switch.tries, switch.issued_at = switch.tries + 1, now
        case.set_timer(SWITCH, "", until - RENEW_AT * (until - now))
    switch.share, switch.until, switch.orders = share, until if share else now, switch.orders + 1
    # Only a lease that runs out is a failed try of the primary.
    switch.tries = switch.tries if share else -1


def tell_owner(case: Case, now: float) -> None:
    """An agent on a fallback is not well, and its owner hears of it once, as a notice."""
    switch = standing(case, now)
    for incident in holders(case):
        if switch and switch.applied:
            quality = "Its quality is verified" if switch.is_verified else "Its quality is unverified"
            incident.advice = f"The fallback {switch.model} has {switch.share:.0%} of its traffic. {quality}."
            if incident.page is None and incident.state == "mitigating":
                paging.request(case, incident, now + case.settings.page_delay)
        elif incident.state == "mitigating":
            incident.advice = None


def summary_of(action: Action, now: float) -> str:
    share = f" on {action.params['share']:.0%} of traffic" if "share" in action.params else ""
    return f"switch_model to {action.params['model']}{share} for {span(epoch(action.expires_at) - now)}"
