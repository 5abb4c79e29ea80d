"""A detection about one output acts on that output, and opens no incident."""

from metamesh.events import Action, Detection, RecoveryAction
from metamesh.events.base import epoch, moment
from metamesh.events.cause import Cause
from metamesh_services.recovery.case import HELD, Case, Claim
from metamesh_services.recovery.wording import params_for

MAX_HELD = 50


def on_detection(case: Case, detection: Detection, cause: Cause, now: float) -> None:
    policy, case.state.is_new = case.policy(detection), detection.evidence.get("new_agent") is True
    if not policy.ladder:
        return
    if now - cause.time > case.settings.expires_after:
        case.withheld.append("stale")
    elif case.silenced(now):
        case.withheld.append("silenced")
    elif case.cools(f"{detection.kind} {detection.run_id or ''}", cause.id, policy.cooldown, now):
        case.withheld.append("cooldown")
    else:
        rung = policy.ladder[0]
        params = params_for(rung, detection)
        if rung == RecoveryAction.SWITCH_MODEL:
            params["model"] = policy.fallback_model
        action = cause.derive(
            Action,
            timestamp=moment(now),
            action=rung,
            detection_id=cause.id,
            # With neither an output nor a run, the action would stand for all of the agent's work.
            output_id=detection.output_id or (None if detection.run_id else cause.cause_id),
            reason=detection.summary,
            params=params,
            mode=policy.action_mode,
            expires_at=moment(now + case.settings.expires_after),
        )
        case.claims.append(Claim(action, now, is_of_new_agent=case.state.is_new))


def on_verdict(case: Case, claim: Claim, refusal: str | None) -> None:
    if refusal is None:
        case.issue(claim.action.model_copy(update={"timestamp": moment(claim.now)}), claim.now)
        return
    if claim.action.timestamp == moment(claim.now):
        case.withheld.append(refusal)
    if refusal == "cap" and len(case.state.held) < MAX_HELD:
        # Only the first sets the timer, or a steady stream would put it off for ever.
        if not case.state.held:
            case.set_timer(HELD, "", claim.now + 2 * case.settings.check_every)
        case.state.held.append(claim.action)


def try_held(case: Case, now: float) -> None:
    held, case.state.held = case.state.held, []
    for action in held:
        if epoch(action.expires_at) <= now:
            case.withheld.append("stale")
        elif case.silenced(now):
            case.withheld.append("silenced")
        else:
            case.claims.append(Claim(action, now, is_of_new_agent=case.state.is_new))
