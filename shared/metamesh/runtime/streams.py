"""The JetStream streams, made where missing. An operator's own settings are left alone."""

import re
from collections.abc import Awaitable, Callable

from nats.js.api import DiscardPolicy, RetentionPolicy, StreamConfig
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from metamesh.events import subjects
from metamesh.events.codec import EVENT_TYPES
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.database import FORMAT
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.settings import HOUR, Settings

_DESCRIPTION = re.compile(r"metamesh format (\d+)")
_SUBJECTS_OVERLAP, _NO_STORAGE, _NOT_CLUSTERED = 10065, 10047, 10074


def _configs(settings: Settings) -> list[StreamConfig]:
    def stream(name: str, taken: list[str], share: int = 8) -> StreamConfig:
        return StreamConfig(
            name=name,
            description=f"metamesh format {FORMAT}",
            subjects=taken,
            max_age=settings.retention.events,
            max_bytes=settings.retention.event_bytes // share,
            num_replicas=settings.nats.replicas,
            duplicate_window=120,
        )

    events = [subjects.event_subject(name) for name in EVENT_TYPES if name != "deadletter"]
    return [
        stream(subjects.EVENT_STREAM, [*events, subjects.event_subject("internal.*")], share=1),
        # Apart, so that a flood of bad messages cannot evict good ones, or the other way round.
        stream(subjects.DEADLETTER_STREAM, [subjects.event_subject("deadletter")]),
        stream(subjects.AGENT_STREAM, ["metacognition.agent.*"]),
        stream(subjects.WORK_STREAM, [subjects.work_subject("*")], share=2).evolve(
            retention=RetentionPolicy.WORK_QUEUE, discard=DiscardPolicy.OLD
        ),
        # When it is full it refuses new traces, as the oldest may still be waiting for spans.
        stream(subjects.TRACE_STREAM, [subjects.trace_subject("*", "*")]).evolve(
            max_age=min(HOUR, settings.retention.events), max_msgs_per_subject=1, discard=DiscardPolicy.NEW
        ),
        stream(subjects.LOGIN_STREAM, [subjects.login_subject("*")]).evolve(max_age=0, max_bytes=2**20),
        stream(subjects.FEED_STREAM, [subjects.FEED_SUBJECT], share=2),
        stream(subjects.PROGRESS_STREAM, [subjects.progress_subject("*")]).evolve(
            max_age=0, max_bytes=2**20, max_msgs_per_subject=1
        ),
    ]


async def ensure_streams(bus: Bus, settings: Settings) -> None:
    with nats_outages():
        for config in _configs(settings):
            try:
                existing = await bus.jetstream.stream_info(str(config.name))
            except NotFoundError:
                await _declare(bus.jetstream.add_stream, config)
                continue
            except ServiceUnavailableError:
                raise UnavailableError("NATS: JetStream does not answer; is it enabled (-js)?") from None
            stored = _DESCRIPTION.search(existing.config.description or "")
            if stored and int(stored[1]) > FORMAT:
                raise StartError(
                    f"The stream {config.name} is in format {stored[1]}, and this release reads up to "
                    f"format {FORMAT}. Upgrade metamesh; nothing was changed."
                )
            await _migrate(bus, existing.config, config)


async def _migrate(bus: Bus, existing: StreamConfig, wanted: StreamConfig) -> None:
    """Add the subjects that an earlier format's stream lacks, and stop it evicting what it must keep."""
    if wanted.discard == DiscardPolicy.NEW != existing.discard:
        await _declare(bus.jetstream.update_stream, existing := existing.evolve(discard=wanted.discard))
    taken = existing.subjects or []
    missing = [
        subject
        for subject in wanted.subjects or ()
        if not {subject, subject.rpartition(".")[0] + ".*"}.intersection(taken)
    ]
    if missing:
        await _declare(bus.jetstream.update_stream, existing.evolve(subjects=[*taken, *missing]))


async def _declare(call: Callable[[StreamConfig], Awaitable[object]], config: StreamConfig) -> None:
    try:
        await call(config)
    except APIError as error:
        advice = {
            _SUBJECTS_OVERLAP: "another stream already takes its subjects",
            _NO_STORAGE: "lower retention.event_bytes, or give JetStream more storage",
            _NOT_CLUSTERED: "set nats.replicas to 1, or use a cluster",
        }.get(error.err_code or 0)
        if advice is None:
            raise
        raise StartError(
            f"The stream {config.name} cannot be made ({error.description}): {advice}."
        ) from None
