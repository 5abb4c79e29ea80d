"""What all events share."""

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    OnErrorOmit,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

# Encoded, the longest name still fits NATS's 4,096-byte protocol line.
MAX_NAME = 256
MAX_ID = 1024
MAX_LABELS, MAX_MEASURES = 8, 16

# How often this process has dropped a bad value, by field.
DROPPED = Counter(
    labels=0,
    latency_ms=0,
    input_tokens=0,
    output_tokens=0,
    cached_input_tokens=0,
    cost=0,
    session_id=0,
    user_id=0,
    error=0,
    finish_reason=0,
    measures=0,
    score=0,
    share=0,
    name=0,
    continues=0,
    measurement=0,
)


def _not_a_flag(value: Any) -> Any:
    if value is True or value is False:
        raise ValueError("expected a number, not true or false")
    return value


def _drop_if_bad(value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    try:
        valid = validate(value)
    except ValidationError:
        valid = None
    if valid is None or (isinstance(valid, dict) and len(valid) < len(value)):
        DROPPED[info.field_name or ""] += 1
    return None if valid == {} else valid


# For optional fields: a bad value costs the field, not the event.
Lenient = WrapValidator(_drop_if_bad)

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Label = Annotated[str, Field(max_length=MAX_NAME)]
Id = Annotated[str, Field(max_length=MAX_ID)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Unit = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Labels = Annotated[dict[OnErrorOmit[Name], OnErrorOmit[Label]], Field(max_length=MAX_LABELS)]


class Wire(BaseModel):
    """A frozen JSON object that ignores fields it does not know."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)


class Event(Wire):
    type: str
    agent_name: Name
    id: Id | None = None
    timestamp: datetime | None = None
    run_id: Id | None = None
    model: Label | None = None
    agent_version: Label | None = None
    trace_id: Id | None = None
    labels: Annotated[Labels, Lenient] | None = None
    # Personal data: never in a metric or a page.
    session_id: Annotated[Id, Lenient] | None = None
    user_id: Annotated[Id, Lenient] | None = None


def epoch(moment: datetime) -> float:
    """Seconds since 1970. A time without a zone is UTC."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
