"""The `[gateway]` table of the settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, SecretStr, field_validator, model_validator

from metamesh.events.base import MAX_LABELS, Name
from metamesh.runtime.settings import DAY, MINUTE, Count, Period, Section, Share

Role = Literal["publish", "read", "operate"]
# The name of the token in `Settings.token`.
MAIN_TOKEN = "METAMESH_TOKEN"


class Token(Section):
    name: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]{1,64}$")]
    token: SecretStr
    role: Role
    agents: Annotated[tuple[Name, ...], Field(min_length=1)] = ("*",)

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr) -> SecretStr:
        text = token.get_secret_value().strip()
        if not (text and text.isascii() and text.isprintable()):
            raise ValueError("expected printable ASCII, as from `openssl rand -hex 24`")
        return SecretStr(text)


class Evaluation(Section):
    """What the scores of one named evaluation mean. Where lower is better, `best` is under `worst`."""

    event: Literal["confidence", "outcome"] = "outcome"
    worst: FiniteFloat = 0.0
    best: FiniteFloat = 1.0
    # On the scale from `worst` (0) to `best` (1).
    correct_from: Share = 0.5
    # For an evaluation that gives a label and no score.
    labels: dict[str, Share] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.worst == self.best:
            raise ValueError("worst and best must differ")
        return self


def _named_after_attributes(value: Any) -> Any:
    return {str(name): name for name in value} if isinstance(value, list | tuple) else value


class GatewaySettings(Section):
    tokens: tuple[Token, ...] = ()
    protect_metrics: bool = False
    # Names besides loopback's that a gateway with no token answers to, as behind a local proxy.
    allowed_hosts: tuple[str, ...] = ()
    login_life: Period = 7 * DAY
    events_per_request: Count = 100_000
    # How long a span waits for its content, and for the end of a run that it is known to be part of.
    span_wait: Annotated[Period, Field(le=30 * MINUTE)] = 10
    run_wait: Annotated[Period, Field(le=30 * MINUTE)] = 30 * MINUTE
    # Each label's name, and the attribute of a span or its resource that holds its value.
    labels: Annotated[dict[Name, Name], BeforeValidator(_named_after_attributes)] = Field(
        default_factory=dict, max_length=MAX_LABELS
    )
    evaluations: dict[str, Evaluation] = Field(default_factory=dict)

    @field_validator("tokens")
    @classmethod
    def _can_be_told_apart(cls, tokens: tuple[Token, ...]) -> tuple[Token, ...]:
        names, secrets = {MAIN_TOKEN}, set()
        for number, each in enumerate(tokens):
            if each.name in names or each.token in secrets:
                raise ValueError(
                    f"entry {number} has a {'name' if each.name in names else 'token'} that is taken"
                )
            names.add(each.name)
            secrets.add(each.token)
        return tokens
