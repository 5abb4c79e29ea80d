"""After a detection, the watchdog follows its subject and tells recovery of each change that matters."""

from typing import NamedTuple

from msgspec import Struct

from metamesh.events import DetectionKind
from metamesh.events.base import moment
from metamesh.events.codec import digest
from metamesh.events.internal import Health, HealthStatus, Subject

# An action is judged on at least this many later events, of a series or of a run.
SERIES_EVIDENCE, RUN_EVIDENCE = 10, 2


class Condition(NamedTuple):
    """How a subject is now. `events` only grows: it counts a series' values, or a run's steps."""

    status: HealthStatus
    reason: str
    events: int = 0
    # Of the latest of them: its own timestamp, and the time by the mesh's clock.
    stamp: float = 0.0
    heard_at: float = 0.0
    period: float = 0.0
    # The timestamp of the latest that bore the trouble out, if not every one does.
    borne_out_at: float | None = None


class Followed(Struct, omit_defaults=True, gc=False):
    kind: DetectionKind
    protocol_name: str | None = None
    signal: str | None = None
    labels: dict[str, str] | None = None
    # Recovery wants to hear that it stays well, not only that it is.
    until_tested: bool = False
    # The count of events at the last action or change of model. None until it is next looked at.
    tested_from: int | None = None
    period: float = 0.0
    heard_at: float = 0.0
    # What recovery was last told, with the count of events and both times of the latest.
    said: tuple[HealthStatus, bool] | None = ("unwell", False)
    told_of: tuple[int, float, float] | None = None

    @property
    def is_over(self) -> bool:
        status, is_tested = self.said or ("unknown", False)
        return status in ("ended", "idle") or (status == "well" and (is_tested or not self.until_tested))

    def report(
        self, condition: Condition, agent_name: str, run_id: str | None, now: float, every: float
    ) -> Health | None:
        """While nothing changes, it says only that the trouble goes on, at most once in `every` seconds."""
        latest = condition.events, condition.stamp, condition.heard_at
        if self.tested_from is None or condition.period != self.period:
            self.tested_from, self.period = condition.events, condition.period
        self.heard_at, self.told_of = max(self.heard_at or now, condition.heard_at), self.told_of or latest
        needed = 0 if self.kind is DetectionKind.STALL else RUN_EVIDENCE if run_id else SERIES_EVIDENCE
        is_tested = condition.events >= self.tested_from + needed
        has_news = condition.events > self.told_of[0]
        goes_on = has_news and max(latest[1] - self.told_of[1], latest[2] - self.told_of[2]) >= every
        if (state := (condition.status, is_tested)) == self.said and not goes_on:
            return None
        self.said, self.told_of = state, latest
        about = Subject(
            kind=self.kind,
            protocol_name=self.protocol_name,
            run_id=run_id,
            signal=self.signal,
            labels=self.labels,
        )
        evidence_at = condition.stamp if condition.borne_out_at is None else condition.borne_out_at
        return Health(
            id=digest(agent_name, about, state, latest, now).hex(),
            agent_name=agent_name,
            timestamp=moment(now),
            about=about,
            status=condition.status,
            reason=condition.reason,
            is_tested=is_tested,
            evidence_at=evidence_at if has_news else 0.0,
        )


def follow(followed: list[Followed], about: Subject, is_asked: bool = False) -> None:
    """Start again on a subject. One that recovery `is_asked` about is reported at once, however it is."""
    labels = None if about.run_id else about.labels
    fresh = Followed(about.kind, about.protocol_name, about.signal, labels, until_tested=is_asked)
    fresh.said = None if is_asked else fresh.said
    subject = fresh.kind, fresh.protocol_name, fresh.signal, fresh.labels
    followed[:] = [
        each for each in followed if (each.kind, each.protocol_name, each.signal, each.labels) != subject
    ]
    followed.append(fresh)
