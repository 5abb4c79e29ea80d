"""Taking the rung that an incident has reached, or holding it back and saying why."""

from typing import Any

from metamesh.events import Action, RecoveryAction
from metamesh.events.base import epoch, moment
from metamesh_services.recovery import incidents, paging
from metamesh_services.recovery.case import Case, Claim
from metamesh_services.recovery.policy import Policy
from metamesh_services.recovery.records import IncidentRecord, LatestSwitch
from metamesh_services.recovery.wording import params_for, span

WITHHELD = {
    "stale": "the evidence is old, so it waits for new events",
    "silenced": "the agent is silenced",
    "cooldown": "an earlier action for the same trouble is in its cooldown",
    "fleet": "a person has the fleet incident",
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
        incident.log(now, "note", f"The mode is now {policy.mode}, so the ladder starts again.")
        case.move(incident, "open", f"the mode is now {policy.mode}", now)
        incidents.start_rung(incident, 0)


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
    if rung == RecoveryAction.SWITCH_MODEL and _is_on_fallback(case, incident, policy, now):
        _share_switch(case, incident, policy, now)
        return
    # The mesh itself sent the agent back to the primary, so no cooldown may keep it there.
    is_return = rung == RecoveryAction.SWITCH_MODEL and switch and switch.applied
    if now - incident.confirmed_at > case.settings.expires_after:
        _withhold(case, incident, rung, "stale", now)
    elif case.silenced(now):
        _withhold(case, incident, rung, "silenced", now)
    elif not (incident.actions or is_return) and case.cools(
        incident.cooldown_key, incident.id, policy.cooldown, now
    ):
        _withhold(case, incident, rung, "cooldown", now)
    elif rung == RecoveryAction.ESCALATE and _is_covered_by_fleet(incident):
        _withhold(case, incident, rung, "fleet", now)
    else:
        if rung == RecoveryAction.ESCALATE and incident.state != "escalated":
            # The cap and the kill switch hold back actions, but never a page.
            case.move(incident, "escalated", _so_far(incident) or "this needs a person", now)
            paging.request(case, incident, now + case.settings.page_delay)
        case.claims.append(Claim(_next_action(case, incident, rung, policy, now), now, incident))


def _so_far(incident: IncidentRecord) -> str | None:
    if not incident.rung:
        return None
    if incident.any_applied:
        return "earlier actions did not help"
    return "no earlier action was reported as applied"


def _is_covered_by_fleet(incident: IncidentRecord) -> bool:
    # A stuck run still has to be told to stop, and agents that name no model may share no cause.
    return bool(incident.fleet_id and incident.model and not incident.source.run_id)


def _is_on_fallback(case: Case, incident: IncidentRecord, policy: Policy, now: float) -> bool:
    switch = case.state.switch
    if incident.source.run_id or incident.mode == "shadow" or not switch:
        return False
    return switch.applied and now < switch.until and switch.model == policy.fallback_model


def _share_switch(case: Case, incident: IncidentRecord, policy: Policy, now: float) -> None:
    incident.switched = incident.any_applied = True
    if incident.model == policy.fallback_model:
        incident.log(now, "note", f"The fallback {policy.fallback_model} is itself what is unwell.")
        incidents.start_rung(incident, incident.rung + 1)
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


def _failed_tries(case: Case, now: float) -> int:
    """How often in a row the primary was tried again and found unwell."""
    switch = case.state.switch
    if switch is None or now - switch.until > case.settings.retry_primary_max:
        return 0
    return switch.tries + (switch.applied and now >= switch.until)


def _next_action(
    case: Case, incident: IncidentRecord, rung: RecoveryAction, policy: Policy, now: float
) -> Action:
    settings, params = case.settings, params_for(rung, incident.source)
    life, reason = max(settings.expires_after, policy.wait), incident.summary
    if so_far := _so_far(incident):
        reason = f"{so_far.capitalize()}. {reason}"
    if rung == RecoveryAction.SWITCH_MODEL:
        params["model"] = policy.fallback_model
        longest = max(settings.retry_primary_max, settings.retry_primary_after)
        life = min(settings.retry_primary_after * 2 ** min(_failed_tries(case, now), 40), longest)
    return _action(incident, rung, reason, params, now, now + life)


def _action(
    incident: IncidentRecord,
    rung: RecoveryAction,
    reason: str,
    params: dict[str, Any],
    now: float,
    until: float,
) -> Action:
    return Action(
        # The incident's id is a hash of its cause. With it in front, a result leads back to the incident.
        id=f"{incident.id}-{incident.actions + 1}",
        timestamp=moment(now),
        action=rung,
        detection_id=incident.source.id or "",
        incident_id=incident.id,
        reason=reason,
        params=params,
        mode=incident.mode,
        expires_at=moment(until),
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
        summary += f" to {action.params['model']} for {span(epoch(action.expires_at) - now)}"
        if action.mode == "enforce" and not action.run_id:
            incident.switched = True
            _record_switch(case, action, now)
    _issue(case, incident, action, summary, now)
    incident.acted_at, incident.withheld, incident.is_tested = now, None, False
    if incident.state == "open":
        case.move(incident, "mitigating", summary, now)


def _record_switch(case: Case, action: Action, now: float) -> None:
    before, model = case.state.switch, action.params["model"]
    # Two incidents may order the same switch before the agent has answered either.
    same = before.action_ids[-4:] if before and now < before.until and before.model == model else []
    case.state.switch = LatestSwitch(
        model=model,
        until=epoch(action.expires_at),
        tries=_failed_tries(case, now),
        action_ids=[*same, action.id or ""],
    )


def close_by_hand(case: Case, chosen: list[IncidentRecord], why: str, now: float, keep_switch: bool) -> bool:
    """Return whether this ended a switch. `case` must hold all of the agent's live incidents."""
    for incident in chosen:
        if not keep_switch:
            case.move(incident, "resolved", why, now)
            incidents.close(case, incident, now)
        elif incident.state != "resolved":
            incidents.resolve(case, incident, why, now)
        paging.cancel(incident)
    switch, owners = case.state.switch, [incident for incident in chosen if incident.switched]
    needed = any(other.switched and other.state != "resolved" for other in case.incidents.values())
    if keep_switch or not switch or not owners or needed:
        return False
    case.state.switch = None
    for other in list(case.incidents.values()):
        if other.switched and not other.closed:
            incidents.close(case, other, now)
    if now >= switch.until:
        return False
    # The operator's own order, so it passes the cap and the kill switch.
    reason = f"Back to the primary: {why}."
    action = _action(owners[0], RecoveryAction.SWITCH_MODEL, reason, {"model": None}, now, switch.until)
    _issue(
        case,
        owners[0],
        action.model_copy(update={"mode": "enforce"}),
        "switch_model back to the primary",
        now,
    )
    return True
