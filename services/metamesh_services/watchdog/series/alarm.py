"""A change that a series has found, on its way through diagnosis to a detection."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from metamesh.events import DetectionKind
from metamesh_services.watchdog.series.excuse import Excuse
from metamesh_services.watchdog.series.scales import S
from metamesh_services.watchdog.series.timeline import Moment

RETURN_TRIAL, VERDICT, WITHDRAWN_EXCUSE = "return_trial", "verdict", "withdrawn_excuse"


class Traffic(NamedTuple):
    """The shares are of what grew most: a segment, or with 0 a kind of task."""

    segment: int
    was: float
    now: float
    # The baseline for the new mix.
    expected: Any = None
    # If it rests on traffic that has no baseline, and so is yet to be checked.
    excuse: Excuse[Any] | None = None


@dataclass(slots=True)
class Alarm(Generic[S]):
    """`after` counts the newest values, which show the change."""

    kind: DetectionKind
    detector: str
    before: S
    after: S
    evidence: dict[str, Any] | None = None
    # Its episode has not begun: another series, or the traffic, may yet prove to be the cause.
    is_proposal: bool = False

    # Diagnosis fills in the rest.
    since: Moment = Moment()  # noqa: RUF009 - immutable
    # With this, it is not the agent's fault.
    traffic: Traffic | None = None
    traffic_ruled_out: bool = True
    # At fault, where the series is the whole agent's all the same.
    segment: int = 0
    # The version and the model that it came with.
    release: str | None = None
    new_model: str | None = None
