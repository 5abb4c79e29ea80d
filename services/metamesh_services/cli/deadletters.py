"""`metamesh deadletters`: list, show and requeue what the workers could not take."""

import base64
import json
from collections import deque
from collections.abc import AsyncIterator, Sequence

from pydantic import ValidationError

from metamesh.events import DeadLetter
from metamesh.events.codec import EVENT_TYPES, BadEventError, Outgoing, decode
from metamesh.events.subjects import DEADLETTER_STREAM
from metamesh.runtime.bus import Bus, nats_outages
from metamesh.runtime.errors import StartError
from metamesh.runtime.reading import read_event, read_stream
from metamesh.runtime.settings import Settings
from metamesh.runtime.streams import ensure_streams
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import counted, err, print_json, say, table, text


async def _letters(bus: Bus, ids: Sequence[str] = ()) -> AsyncIterator[tuple[int, DeadLetter]]:
    """Each stored letter and its sequence. Two workers may have stored one letter twice."""
    missing = set(ids)
    with nats_outages():
        last = (await bus.jetstream.stream_info(DEADLETTER_STREAM)).state.last_seq
    async for message in read_stream(bus, DEADLETTER_STREAM):
        try:
            letter = DeadLetter.model_validate_json(message.data)
        except ValidationError:
            continue
        if (sequence := message.metadata.sequence.stream) <= last and (not ids or letter.id in ids):
            missing.discard(str(letter.id))
            yield sequence, letter
    if missing:
        raise StartError(f"There is no dead letter {missing.pop()!r}.")


async def list_letters(settings: Settings, limit: int, as_json: bool) -> None:
    newest: deque[DeadLetter] = deque(maxlen=limit)
    seen = set()
    async with connected(settings) as bus:
        await ensure_streams(bus, settings)
        async for _, letter in _letters(bus):
            if letter.id not in seen:
                seen.add(letter.id)
                newest.append(letter)
    if as_json:
        for letter in newest:
            print_json(letter)
        return
    if newest:
        table(
            ("id", "stored (UTC)", "subject", "reason"),
            [(d.id, d.timestamp, d.subject, d.reason) for d in newest],
        )
    say(text(f"{counted(len(seen), 'dead letter')}.", "dim"))


async def show_letter(settings: Settings, letter_id: str, as_json: bool) -> None:
    async with connected(settings) as bus:
        letters = [letter async for _, letter in _letters(bus, [letter_id])]
    if as_json:
        print_json(letters[0])
        return
    for name, value in letters[0].model_dump(exclude_none=True, exclude={"type"}).items():
        say(text(f"{name}:", "dim"), value)


async def _original(bus: Bus, letter: DeadLetter, settings: Settings) -> bytes:
    """The message as it should go back, or `BadEventError` if it would only be refused again."""
    body = (
        base64.b64decode(letter.payload) if letter.payload_encoding == "base64" else letter.payload.encode()
    )
    if letter.truncated:
        if not (letter.sequence and (whole := await read_event(bus, letter.sequence))):
            raise BadEventError("its payload was cut, and the original has left the stream")
        body = whole
    if (model := EVENT_TYPES.get(letter.subject.removeprefix("metacognition."))) is None:
        raise BadEventError("its subject is not an event's")
    event = decode(model, body, settings.limits.event_bytes, settings.limits.depth)
    # Under its first id and time, a worker that did take it will not count it again.
    first = {"id": event.id or letter.cause_id, "timestamp": str(event.timestamp or letter.timestamp)}
    return json.dumps(json.loads(body) | first, ensure_ascii=False, separators=(",", ":")).encode()


async def requeue_letters(settings: Settings, ids: Sequence[str], as_json: bool) -> bool:
    """Return whether all went back. With no `ids`, requeue every letter."""
    requeued, kept = set(), set()
    async with connected(settings) as bus:
        await ensure_streams(bus, settings)
        async for sequence, letter in _letters(bus, ids):
            try:
                body = await _original(bus, letter, settings)
            except BadEventError as error:
                kept.add(letter.id)
                say(text(f"{letter.id} stays:", "red"), error, to=err)
                continue
            await bus.send([Outgoing(letter.subject, body, f"requeue-{letter.worker}-{letter.id}")])
            with nats_outages():
                await bus.jetstream.delete_msg(DEADLETTER_STREAM, sequence)
            requeued.add(letter.id)
    if as_json:
        print_json({"requeued": len(requeued), "kept": len(kept)})
    else:
        say(f"Requeued {counted(len(requeued), 'dead letter')}.")
    return not kept
