"""What to do about each kind of detection: the defaults, with the operator's rules on top."""

from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from metamesh.events import DetectionKind as Kind
from metamesh.events import RecoveryAction as Do
from metamesh.events.mesh import ABOUT_A_RUN, ABOUT_AN_OUTPUT
from metamesh.runtime.settings import MINUTE
from metamesh_services.recovery.receivers import DEFAULT
from metamesh_services.recovery.settings import Mode, RecoverySettings, Rule

REGRESSIONS = frozenset({Kind.CONFIDENCE_REGRESSION, Kind.ACCURACY_REGRESSION, Kind.SIGNAL_REGRESSION})


class Policy(NamedTuple):
    """With no `ladder`, a detection is ignored, unless it `warns`: then it has an incident and no action."""

    ladder: tuple[Do, ...]
    cooldown: float
    wait: float = 0.0
    mode: Mode = "enforce"
    fallback_model: str | None = None
    warns: bool = False
    receiver: tuple[str, ...] = (DEFAULT,)
    # The trouble must last this long before the first rung is taken.
    delay: float = 0.0

    @property
    def action_mode(self) -> Literal["enforce", "shadow"]:
        """Clients follow only enforced actions."""
        return "enforce" if self.mode in ("enforce", "approve") else "shadow"

    @property
    def is_ignored(self) -> bool:
        return not (self.ladder or self.warns)


_REGRESSION = Policy((Do.SWITCH_MODEL, Do.REFINE, Do.ESCALATE), cooldown=5 * MINUTE, wait=5 * MINUTE)
_TELL_A_PERSON = Policy((Do.ESCALATE,), cooldown=5 * MINUTE, wait=5 * MINUTE)
_SWITCH = Policy((Do.SWITCH_MODEL, Do.ESCALATE), cooldown=5 * MINUTE, wait=5 * MINUTE)
_WARN = Policy((), cooldown=5 * MINUTE, wait=5 * MINUTE, warns=True)
_STUCK = Policy((Do.CHANGE_STRATEGY, Do.REDECOMPOSE, Do.ESCALATE), cooldown=MINUTE, wait=MINUTE)

DEFAULTS = {
    Kind.CONFIDENCE_REGRESSION: _REGRESSION,
    Kind.ACCURACY_REGRESSION: _REGRESSION,
    Kind.CONFIDENCE_SHIFT: _TELL_A_PERSON,
    Kind.SIGNAL_LOST: _TELL_A_PERSON,
    Kind.SIGNAL_REGRESSION: _SWITCH,
    Kind.BEHAVIOUR_SHIFT: _WARN,
    Kind.TRAFFIC_SHIFT: _WARN._replace(warns=False),
    Kind.LOOP: _STUCK,
    Kind.STAGNATION: _STUCK,
    Kind.STALL: Policy((Do.RETRY, Do.ESCALATE), cooldown=MINUTE, wait=2 * MINUTE),
    # An agent that doubts every output would otherwise do all its work twice.
    Kind.LOW_CONFIDENCE: Policy((Do.REFINE,), cooldown=10),
    Kind.OUTSIDE_KNOWLEDGE: Policy((Do.GATHER_EVIDENCE,), cooldown=10),
    # Each of these outputs is unfit to use, however many there are.
    Kind.CAPABILITY_BOUNDARY: Policy((Do.ESCALATE,), cooldown=0),
    Kind.CRITIQUE: Policy((Do.REFINE,), cooldown=0),
}
# The regressions that another model would not mend, and those that only cost more.
BY_SIGNAL = {
    **dict.fromkeys(("tool_error", "empty_result", "measure"), _TELL_A_PERSON),
    "pushback": _TELL_A_PERSON._replace(delay=10 * MINUTE),
    **dict.fromkeys(("latency", "tokens", "input_tokens", "cache_miss", "cost"), _WARN),
}


def _applies(rule: Rule, agent_name: str, kind: Kind, signal: str | None) -> bool:
    is_signal = not rule.signal or any(fnmatchcase(signal or "", pattern) for pattern in rule.signal)
    return (not rule.kind or kind in rule.kind) and is_signal and fnmatchcase(agent_name, rule.agent)


def policy_for(settings: RecoverySettings, agent_name: str, kind: Kind, signal: str | None = None) -> Policy:
    rules, default = (
        [rule for rule in settings.rules if _applies(rule, agent_name, kind, signal)],
        DEFAULTS[kind],
    )
    if kind is Kind.SIGNAL_REGRESSION and signal:
        default = BY_SIGNAL.get(signal.partition(":")[0], default)

    def first(name: str) -> Any:
        values = (getattr(source, name, None) for source in (*rules, settings, default))
        return next((value for value in values if value is not None), None)

    policy = Policy(*map(first, Policy._fields))
    # Shadow mode for all is a promise that no rule can break.
    mode = "shadow" if settings.mode == "shadow" else policy.mode
    warns = policy.warns and all(rule.ladder is None for rule in rules)
    return policy._replace(ladder=_usable(policy, kind), mode=mode, warns=warns)


def _usable(policy: Policy, kind: Kind) -> tuple[Do, ...]:
    if not policy.ladder:
        return ()
    rungs = [rung for rung in policy.ladder if rung != Do.SWITCH_MODEL or policy.fallback_model]
    while rungs and rungs[0] == Do.ABORT:
        del rungs[0]
    if kind not in ABOUT_AN_OUTPUT and Do.ESCALATE not in rungs:
        rungs.append(Do.ESCALATE)
    return tuple(rungs)


def family(kind: str) -> str:
    """Kinds that tend to share a cause, and so share a page."""
    return "run" if kind in ABOUT_A_RUN else "regression" if kind in REGRESSIONS else kind
