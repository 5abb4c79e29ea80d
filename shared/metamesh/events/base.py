"""What all events share."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

# Encoded, the longest name still fits NATS's 4,096-byte protocol line.
MAX_NAME = 256
MAX_ID = 1024


def _not_a_flag(value: Any) -> Any:
    if value is True or value is False:
        raise ValueError("expected a number, not true or false")
    return value


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Label = Annotated[str, Field(max_length=MAX_NAME)]
Id = Annotated[str, Field(max_length=MAX_ID)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Unit = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), BeforeValidator(_not_a_flag)]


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


def epoch(moment: datetime) -> float:
    """Seconds since 1970. A time without a zone is UTC."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
