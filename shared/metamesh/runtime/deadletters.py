"""A message that cannot be taken, wrapped with its reason."""

import base64

from metamesh.events.base import moment
from metamesh.events.codec import digest
from metamesh.events.mesh import DeadLetter


def dead_letter(
    *, worker: str, subject: str, body: bytes, reason: str, sequence: int, stored_at: float, max_bytes: int
) -> DeadLetter:
    """Every worker that refuses one message gives it the same id, so it is listed once."""
    try:
        payload, encoding = body.decode(), "utf-8"
    except UnicodeDecodeError:
        payload, encoding = base64.b64encode(body).decode(), "base64"
    letter = DeadLetter.model_validate(
        {
            "id": digest("deadletter", sequence, stored_at).hex(),
            "timestamp": moment(stored_at),
            "subject": subject,
            "reason": reason[:1000],
            "payload": payload,
            "payload_encoding": encoding,
            "sequence": sequence,
            "worker": worker,
        }
    )
    # Escaping can grow a payload sixfold. The whole message stays in the stream, at `sequence`.
    while len(letter.model_dump_json().encode()) > max_bytes:
        payload = payload[: len(payload) // 8 * 4]
        letter = letter.model_copy(update={"payload": payload, "truncated": True})
    return letter
