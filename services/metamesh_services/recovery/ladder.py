"""Taking the rung that an incident has reached, or holding it back and saying why."""

from metamesh.events import Action, RecoveryAction
from metamesh.events.base import moment
from metamesh_services.recovery import incidents, paging, switching
from metamesh_services.recovery.case import Case, Claim
from metamesh_services.recovery.policy import Policy
from metamesh_services.recovery.records import IncidentRecord
from metamesh_services.recovery.wording import params_for

WITHHELD = {
    "stale": "the evidence is old, so it waits for new events",
    "silenced": "the agent is silenced",
    "cooldown": "an earlier action for the same trouble is in its cooldown",
    "fleet": "a person has the fleet incident",
    "delay": "the trouble has not lasted yet",
    "approval": "a person must approve it",
    "paused": "actions are paused",
    "cap": "the fleet has reached its cap on actions per minute",
}


def follow_settings(case: Case, incident: IncidentRecord, now: float) -> None:
    """An incident outlives a restart, and the policy may have changed."""
    if incident.state == "resolved":
        return
    policy = case.policy(incident.source)
    if policy.is_ignored:
        incidents.resolve(case, incident, "the policy now ignores this kind", now)
    elif policy.mode != incident.mode:
        incident.mode = policy.mode
        incident.switched &= policy.action_mode == "enforce"
        incident.log(now, "note", f"The mode is now {policy.mode}, so the ladder starts again.")
        case.move(incident, "open", f"the mode is now {policy.mode}", now)
        incident.start_rung(0)


def due_rung(case: Case, incident: IncidentRecord) -> RecoveryAction | None:
    if incident.state == "resolved" or incident.acted_at is not None:
        return None
    ladder = case.policy(incident.source).ladder
    return ladder[min(incident.rung, len(ladder) - 1)] if ladder else None


def claim(case: Case, incident: IncidentRecord, now: float) -> None:
    """Ask for the rung that is due, unless something about this agent holds it back."""
    if (rung := due_rung(case, incident)) is None:
        return
    policy, switch = case.policy(incident.source), case.state.switch
    if why := _why_skip(case, incident, rung, policy):
        action = f"{rung} to {policy.fallback_model}" if rung == RecoveryAction.SWITCH_MODEL else rung
        incident.advice = f"The next step would be {action}, but {why}."
        incident.log(now, "note", incident.advice)
        incident.start_rung(len(policy.ladder) - 1)
        rung = RecoveryAction.ESCALATE
    if rung == RecoveryAction.SWITCH_MODEL and _is_on_fallback(case, incident, policy, now):
        _share_switch(case, incident, policy, now)
        return
    # The mesh itself sent the agent back to the primary, so no cooldown may keep it there.
    is_return = rung == RecoveryAction.SWITCH_MODEL and switch and switch.applied
    if now < incident.opened_at + policy.delay:
        _withhold(case, incident, rung, "delay", now)
    elif now - incident.confirmed_at > case.settings.expires_after and incident.withheld != "approval":
        _withhold(case, incident, rung, "stale", now)
    elif case.silenced(now):
        _withhold(case, incident, rung, "silenced", now)
    elif not (incident.actions or is_return or incident.is_approved) and case.cools(
        incident.cooldown_key, incident.id, policy.cooldown, now
    ):
        _withhold(case, incident, rung, "cooldown", now)
    elif rung == RecoveryAction.ESCALATE and _is_covered_by_fleet(incident):
        _withhold(case, incident, rung, "fleet", now)
    elif rung == RecoveryAction.SWITCH_MODEL and incident.mode == "approve" and not incident.is_approved:
        _ask_approval(case, incident, policy, now)
    else:
        if rung == RecoveryAction.ESCALATE and incident.state != "escalated":
            # The cap and the kill switch hold back actions, but never a page.
            case.move(incident, "escalated", _so_far(incident) or "this needs a person", now)
            paging.request(case, incident, now + case.settings.page_delay)
        case.claims.append(Claim(_next_action(case, incident, rung, policy, now), now, incident))


def _why_skip(case: Case, incident: IncidentRecord, rung: RecoveryAction, policy: Policy) -> str | None:
    """Why a person is to be paged at once, in place of this rung."""
    if rung == RecoveryAction.ESCALATE:
        return None
    if incident.mode == "advise":
        return "the mode is advise"
    if incident.is_unsteerable:
        return "the agent is only traced, and cannot be steered"
    switch = case.state.switch if rung == RecoveryAction.SWITCH_MODEL else None
    is_withdrawn = switch and switch.status == "no_better" and switch.model == policy.fallback_model
    if switch and is_withdrawn and switch.incident_id in case.index.of_agent():
        return f"it has not helped in incident {switch.incident_id}"
    return None


def _ask_approval(case: Case, incident: IncidentRecord, policy: Policy, now: float) -> None:
    _withhold(case, incident, RecoveryAction.SWITCH_MODEL, "approval", now)
    incident.advice = f"A switch to {policy.fallback_model} awaits approval: metamesh approve {incident.id}"
    if incident.state != "escalated" and not _is_covered_by_fleet(incident):
        case.move(incident, "escalated", "a switch awaits approval", now)
        paging.request(case, incident, now + case.settings.page_delay)


def _so_far(incident: IncidentRecord) -> str | None:
    if not (incident.rung and incident.actions):
        return None
    if incident.any_applied:
        return "earlier actions did not help"
    return "no earlier action was reported as applied"


def _is_covered_by_fleet(incident: IncidentRecord) -> bool:
    # A stuck run still has to be told to stop, and agents that name no model may share no cause.
    return bool(incident.fleet_id and incident.model and not incident.source.run_id)


def _is_on_fallback(case: Case, incident: IncidentRecord, policy: Policy, now: float) -> bool:
    switch = case.state.switch
    if incident.source.run_id or policy.action_mode == "shadow" or not switch:
        return False
    return switch.applied and now < switch.until and switch.model == policy.fallback_model


def _share_switch(case: Case, incident: IncidentRecord, policy: Policy, now: float) -> None:
    incident.switched = incident.any_applied = True
    if incident.model == policy.fallback_model:
        incident.log(now, "note", f"The fallback {policy.fallback_model} is itself what has regressed.")
        incident.start_rung(incident.rung + 1)
        claim(case, incident, now)
    else:
        incident.acted_at, incident.result = now, "applied"
        incident.withheld = None
        note, owner = f"The agent has already switched to {policy.fallback_model}.", case.state.switch
        incident.log(now, "note", note, switched_to=policy.fallback_model, by=owner and owner.incident_id)
        case.move(incident, "mitigating", f"watching {policy.fallback_model}", now)


def _withhold(case: Case, incident: IncidentRecord, rung: RecoveryAction, reason: str, now: float) -> None:
    if incident.withheld != reason:
        incident.withheld = reason
        incident.log(now, "note", f"Holding back {rung}: {WITHHELD[reason]}.", withheld=reason)
        case.withheld.append(reason)


def _next_action(
    case: Case, incident: IncidentRecord, rung: RecoveryAction, policy: Policy, now: float
) -> Action:
    settings, params = case.settings, params_for(rung, incident.source)
    life, reason = max(settings.expires_after, policy.wait), incident.summary
    if so_far := _so_far(incident):
        reason = f"{so_far.capitalize()}. {reason}"
    if rung == RecoveryAction.SWITCH_MODEL:
        params["model"] = policy.fallback_model
        life = switching.life(case, now)[1]
        if not incident.source.run_id:
            params["share"] = switching.first_share(incident.source)
        if isinstance(from_model := incident.source.evidence.get("from_model"), str):
            params["from_model"] = from_model
    return Action(
        # The incident's id is a hash of its cause. With it in front, a result leads back to the incident.
        id=f"{incident.id}-{incident.actions + 1}",
        timestamp=moment(now),
        action=rung,
        detection_id=incident.source.id or "",
        incident_id=incident.id,
        reason=reason,
        params=params,
        mode=policy.action_mode,
        expires_at=moment(now + life),
        **incident.source.model_dump(
            include={"agent_name", "cause_id", "run_id", "model", "agent_version", "trace_id", "labels"}
        ),
    )


def _issue(case: Case, incident: IncidentRecord, action: Action, summary: str, now: float) -> None:
    incident.actions += 1
    case.issue(action, now)
    detail = action.model_dump(mode="json", include={"action", "params", "mode", "expires_at"})
    incident.log(
        now, "action", summary + (" (shadow)" if action.mode == "shadow" else ""), action.id, **detail
    )


def on_verdict(case: Case, incident: IncidentRecord, action: Action, refusal: str | None, now: float) -> None:
    if refusal:
        _withhold(case, incident, action.action, refusal, now)
        return
    summary = str(action.action)
    if action.action == RecoveryAction.SWITCH_MODEL:
        summary = switching.summary_of(action, now)
        if action.mode == "enforce" and not action.run_id:
            incident.switched = True
            switching.begin(case, action, now)
    _issue(case, incident, action, summary, now)
    incident.acted_at, incident.withheld, incident.is_tested = now, None, False
    if incident.state == "open" or (incident.is_approved and action.action == RecoveryAction.SWITCH_MODEL):
        case.move(incident, "mitigating", summary, now)
