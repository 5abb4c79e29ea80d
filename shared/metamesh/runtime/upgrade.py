"""Opens what formats 1 and 2 left in the streams. Each worker converts its own records as it meets them.

Those formats had a durable consumer for each worker and type, and the watchdog read the event stream itself.
Every step here can be repeated, so any number of replicas may start at once.
"""

from contextlib import suppress

from nats.js.api import ConsumerInfo
from nats.js.errors import NotFoundError
from pydantic import BaseModel, TypeAdapter
from pydantic_core import from_json

from metamesh.events import Confidence, Outcome
from metamesh.events.cause import Position
from metamesh.events.codec import BadEventError, digest, type_of
from metamesh.events.subjects import EVENT_STREAM, WORK_STREAM, event_subject, work_subject
from metamesh.questions.base import STATEFUL_WORKERS
from metamesh.runtime.bus import nats_outages
from metamesh.runtime.database import FORMAT, FORMAT_KEY
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.mesh import Mesh
from metamesh.runtime.messages import Message
from metamesh.runtime.pipeline.partition import position_text
from metamesh.runtime.puller import origin
from metamesh.runtime.reading import consumers_of, extent, read_message, read_stream
from metamesh.runtime.store import Store

_KEY, _LOSSES = "mm:{fleet}:counted_before", "METAMESH_LOSSES"


class CountedBefore(BaseModel):
    """What an earlier release's worker had read: for each subject, up to which sequence. Others, to `end`."""

    end: Position = Position()
    floors: dict[str, int] = {}

    def includes(self, message: Message) -> bool:
        subject, position = message.origin
        return self.end.covers(position) and position.sequence <= self.floors.get(subject, self.end.sequence)


_BY_WORKER = TypeAdapter(dict[str, CountedBefore])


def former_outcome_identity(agent_name: str, event_id: str) -> tuple[str, ...]:
    """What format 1 remembered an outcome by."""
    return "", "outcome", agent_name, event_id


async def upgrade(mesh: Mesh) -> dict[str, CountedBefore]:
    """Return what each worker must not count again."""
    run, consumers = mesh.database.run, await consumers_of(mesh.bus, EVENT_STREAM)
    old = [each for each in consumers if each.name.partition("-")[0] in STATEFUL_WORKERS]
    if busy := next((each.name.partition("-")[0] for each in old if each.num_waiting), None):
        raise UnavailableError(f"an earlier release's {busy} is still running; stop all of its workers")
    if old:
        await run([("SET", _KEY, _BY_WORKER.dump_json(await _counted(mesh, old)), "NX")])
    stored, format_number = await run([("GET", _KEY), ("GET", FORMAT_KEY)])
    counted = _BY_WORKER.validate_json(stored or b"{}")
    if old or int(format_number) < FORMAT:
        await _set_positions(mesh, counted)
        await _hand_ids_to_scorer(mesh, counted.get("watchdog"))
        await _remove_the_rest(mesh, old)
        # This keeps an earlier release from starting.
        await run([("SET", FORMAT_KEY, FORMAT)])
    return counted


async def _counted(mesh: Mesh, consumers: list[ConsumerInfo]) -> dict[str, CountedBefore]:
    _, last = await extent(mesh.bus, EVENT_STREAM)
    end, counted = last._replace(stored_at=last.stored_at + 0.001), dict[str, CountedBefore]()
    for consumer in consumers:
        subject, done = str(consumer.config.filter_subject), consumer.ack_floor
        unread = await read_message(mesh.bus, EVENT_STREAM, (done.stream_seq if done else 0) + 1, subject)
        own = counted.setdefault(consumer.name.partition("-")[0], CountedBefore(end=end))
        own.floors[subject] = unread.position.sequence - 1 if unread else end.sequence
    if watchdog := counted.get("watchdog"):
        # The scorer now passes on what the watchdog has yet to count.
        scorer = counted.setdefault("scorer", CountedBefore(end=end, floors={event_subject("output"): 0}))
        for subject, floor in watchdog.floors.items():
            scorer.floors[subject] = min(floor, scorer.floors.get(subject, floor))
        watchdog.floors[event_subject("output")] = 0
    return counted


async def _set_positions(mesh: Mesh, counted: dict[str, CountedBefore]) -> None:
    for worker in counted.keys() - {"watchdog"}:
        start = Position(min(counted[worker].floors.values()), counted[worker].end.stored_at)
        keys = Store(worker, mesh.database, 0).shared_keys("owner")
        await mesh.database.run([("HSETNX", key, "position", position_text(start)) for key in keys])


async def _hand_ids_to_scorer(mesh: Mesh, watchdog: CountedBefore | None) -> None:
    """The scorer now drops repeats for both. What only it has counted must get through once more."""
    scorer, run = Store("scorer", mesh.database, 0), mesh.database.run
    for model in (Outcome, Confidence) if watchdog else ():
        assert watchdog
        subject = event_subject(type_of(model))
        start, removals = watchdog.floors.get(subject, watchdog.end.sequence) + 1, []
        async for raw in read_stream(mesh.bus, EVENT_STREAM, subject, start):
            if not watchdog.end.covers(position := Position(*origin(raw)[:2])):
                break
            with suppress(BadEventError):
                each = Message(subject, raw.data, position).parse(model, mesh)
                name, key = each.event.agent_name, scorer.shared_key(each.event.agent_name, "seen")
                ids = digest("", *each.identity), digest(*former_outcome_identity(name, each.id))
                removals += [("SREM", key, *ids), ("SREM", key + "_before", *ids)]
        await run(removals)
    theirs = Store("watchdog", mesh.database, 0).shared_keys("seen")
    pairs = zip(scorer.shared_keys("seen"), theirs, strict=True)
    await run([("SUNIONSTORE", ours, ours, other, other + "_before") for ours, other in pairs])


async def _remove_the_rest(mesh: Mesh, consumers: list[ConsumerInfo]) -> None:
    jetstream = mesh.bus.jetstream
    with nats_outages():
        with suppress(NotFoundError):
            account = (await jetstream.get_last_msg(_LOSSES, "metacognition.losses.account")).data
            for worker, loss in from_json(account or b"{}").get("losses", {}).items():
                key = Store(worker, mesh.database, 0).fleet_key("progress")
                await mesh.database.run([("HSET", key, "lost", loss["events"], "lost_at", loss["last_at"])])
        with suppress(NotFoundError):
            await jetstream.delete_stream(_LOSSES)
        for queue in ("watchdog-notices", "recovery-notices"):
            await jetstream.purge_stream(WORK_STREAM, subject=work_subject(queue))
            with suppress(NotFoundError):
                await jetstream.delete_consumer(WORK_STREAM, queue)
        for consumer in consumers:
            with suppress(NotFoundError):
                await jetstream.delete_consumer(EVENT_STREAM, consumer.name)
