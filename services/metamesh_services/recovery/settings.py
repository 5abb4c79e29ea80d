"""The `[recovery]` table of the settings."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from metamesh.events.base import Name
from metamesh.events.mesh import ABOUT_AN_OUTPUT, DetectionKind, RecoveryAction
from metamesh.questions.recovery import Mode as Mode
from metamesh.runtime.settings import DAY, HOUR, MINUTE, Count, Duration, Period, Section
from metamesh_services.recovery import links
from metamesh_services.recovery.receivers import DEFAULT, Receiver, ReceiverName, SecretUrl


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Rule(Section):
    """Each setting is taken from the first matching rule that has it."""

    kind: Annotated[tuple[DetectionKind, ...], BeforeValidator(_listed)] = ()
    agent: Name = "*"
    # Patterns such as "score:*".
    signal: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    ladder: Annotated[tuple[RecoveryAction, ...], BeforeValidator(_listed)] | None = None
    mode: Mode | None = None
    fallback_model: Name | None = None
    cooldown: Duration | None = None
    wait: Period | None = None
    receiver: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_listed)] | None = None

    @model_validator(mode="after")
    def _ladder_makes_sense(self) -> Self:
        if not self.ladder:
            return self
        if not self.kind:
            raise ValueError("a rule with a ladder needs a kind")
        if DetectionKind.TRAFFIC_SHIFT in self.kind:
            raise ValueError("traffic_shift is not the agent's fault, so it has no ladder")
        if self.ladder[0] == RecoveryAction.ABORT:
            raise ValueError("abort cannot be the first rung of a ladder")
        if RecoveryAction.ESCALATE in self.ladder[:-1]:
            raise ValueError("escalate can only be the last rung of a ladder")
        if DetectionKind.CAPABILITY_BOUNDARY in self.kind and RecoveryAction.RETRY in self.ladder:
            raise ValueError("the ladder for capability_boundary cannot have retry")
        if len(self.ladder) > 1 and (single := set(self.kind).intersection(ABOUT_AN_OUTPUT)):
            raise ValueError(f"{min(single)} is about one output, so its ladder has one rung")
        return self


class RecoverySettings(Section):
    mode: Mode = "enforce"
    fallback_model: Name | None = None
    rules: tuple[Rule, ...] = ()
    actions_per_minute: Count = 600

    # Unset, these two depend on the kind of detection.
    cooldown: Duration | None = None
    wait: Period | None = None
    check_every: Annotated[Period, Field(ge=0.05)] = 2
    expires_after: Period = 5 * MINUTE
    close_idle_after: Period = DAY
    retry_primary_after: Period = 30 * MINUTE
    retry_primary_max: Period = 8 * HOUR

    fleet_agents: Annotated[int, Field(ge=2)] = 5
    fleet_window: Period = 10 * MINUTE

    receivers: dict[ReceiverName, Receiver] = Field(default_factory=dict)
    # Short for a default receiver that is sent no resolutions.
    webhook_url: SecretUrl | None = None
    webhook_secret: SecretStr | None = None
    webhook_timeout: Period = 10
    # The pauses double from 5 seconds up to 10 minutes, so this outlasts an outage of two hours.
    webhook_tries: Count = 20
    # Where people reach the gateway, for the link in a page.
    console_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    # Where a trace is shown, such as "https://jaeger.example.com/trace/{trace_id}".
    trace_url: Annotated[str, AfterValidator(links.checked)] | None = None
    page_delay: Duration = 30
    page_cooldown: Duration = 15 * MINUTE

    @property
    def receiver_names(self) -> list[str]:
        return [DEFAULT] * bool(self.webhook_url) + list(self.receivers)

    def receiver_named(self, name: str) -> Receiver | None:
        if name == DEFAULT and self.webhook_url:
            # Unchecked, as this secret may be any text.
            return Receiver.model_construct(
                url=self.webhook_url, secret=self.webhook_secret, send_resolved=False
            )
        return self.receivers.get(name)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.webhook_url and not self.webhook_secret:
            raise ValueError("webhook_url needs webhook_secret, which signs each request")
        if self.webhook_url and DEFAULT in self.receivers:
            raise ValueError(f"webhook_url is the receiver named {DEFAULT}, so set only one of the two")
        for number, rule in enumerate(self.rules):
            if unknown := [name for name in rule.receiver or () if name not in self.receiver_names]:
                raise ValueError(
                    f"rules.{number}.receiver names {unknown[0][:64]!r}, which is not in receivers"
                )
        if not self.fallback_model and not any(rule.fallback_model for rule in self.rules):
            for number, rule in enumerate(self.rules):
                if RecoveryAction.SWITCH_MODEL in (rule.ladder or ()):
                    raise ValueError(f"rules.{number}.ladder has switch_model, but no fallback_model is set")
        return self
