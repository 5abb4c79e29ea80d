"""Settings that every worker shares. Each service adds a section of its own."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from metamesh.address import default_data_dir
from metamesh.confidence.calls import MAX_TOKENS
from metamesh.events.codec import MAX_DEPTH, MAX_EVENT_BYTES

MINUTE, HOUR, DAY = 60, 3600, 86_400
DEFAULT_PORT = 8420

_UNITS = {"ms": 0.001, "s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_PART = re.compile(r"(?<!\d)(\d++(?:\.\d++)?)\s*+(ms|[smhdw])\s*")


def parse_duration(value: Any) -> float:
    """Seconds, from a number or from text such as `30m` or `1h30m`."""
    text = str(value).strip().lower()
    if text and not _PART.sub("", text):
        return float(sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text)))
    try:
        return float(text)
    except ValueError:
        raise ValueError("expected seconds, or a duration such as 90s, 30m, 2h or 7d") from None


Duration = Annotated[float, Field(ge=0, le=36_500 * DAY), BeforeValidator(parse_duration)]
Period = Annotated[float, Field(gt=0, le=36_500 * DAY), BeforeValidator(parse_duration)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A table of the settings file. A name it does not know is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Limits(Section):
    event_bytes: Annotated[int, Field(ge=1024)] = MAX_EVENT_BYTES
    # pydantic's JSON parser stops at 200.
    depth: Annotated[int, Field(ge=4, le=190)] = MAX_DEPTH
    request_bytes: Count = 64 * 2**20
    agents: Count = 100_000
    runs_per_agent: Count = 10_000
    entities_per_agent: Count = 200_000


class Retention(Section):
    events: Annotated[Period, Field(ge=2 * MINUTE)] = 7 * DAY
    event_bytes: Count = 2**30
    idle_agents: Period = 30 * DAY
    one_off_agents: Period = HOUR
    # Of running time: ids are only forgotten to make room for new ones, so they outlast any outage.
    ids: Period = HOUR


class DeliverySettings(Section):
    batch: Annotated[int, Field(ge=1, le=5000)] = 2000
    # How long a silent replica keeps its partitions, and the slow work that it had taken.
    ack_wait: Annotated[Period, Field(ge=1)] = 10
    # After a crash, this much is read again. It must stay well within JetStream's two minutes of ids.
    checkpoint_every: Annotated[Period, Field(le=MINUTE)] = 20
    # Of agents' state as it is stored. Decoded, it takes two to three times as much.
    cache_bytes: Count = 48 * 2**20
    tries: Count = 3
    # Under Docker's default of ten seconds before SIGKILL.
    drain: Period = 8
    future_skew: Duration = 5 * MINUTE


class NatsSettings(Section):
    replicas: Annotated[int, Field(ge=1, le=5)] = 1
    credentials_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


class RedisSettings(Section):
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


class ModelCalls(Section):
    timeout: Period = 30
    retries: Annotated[int, Field(ge=0)] = 2
    concurrency: Count = 8
    sample_rate: Share = 1.0
    daily_budget: Annotated[int, Field(ge=0)] = 10_000
    max_tokens: Count = MAX_TOKENS


class Settings(Section):
    nats_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    data_dir: Path = Field(default_factory=default_data_dir)
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] | None = None
    token: SecretStr | None = None
    model: str | None = None
    model_url: SecretStr | None = None
    store_text: bool = True
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    metric_agents: Count = 500
    heartbeat: Period | None = None

    limits: Limits = Limits()
    retention: Retention = Retention()
    delivery: DeliverySettings = DeliverySettings()
    nats: NatsSettings = NatsSettings()
    redis: RedisSettings = RedisSettings()
    model_calls: ModelCalls = ModelCalls()
