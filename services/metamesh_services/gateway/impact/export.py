"""An incident's outputs as JSON Lines: `output` events, which `metamesh replay` and `publish` read."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from pydantic_core import to_json

from metamesh.events import Output
from metamesh.events.base import moment
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.messages import StreamAccess, read_back
from metamesh_services.gateway.impact.scan import Touched

NO_TEXT = "outputs cannot be exported, because store_text is false"
READ_AT_ONCE = 32
_PERSONAL = {"session_id", "user_id"}


async def _line(access: StreamAccess, output: Touched) -> bytes:
    delivery = await read_back(access, output.agent_name, output.sequence)
    if not delivery or not isinstance(delivery.event, Output):
        raise UnavailableError("JetStream dropped an output during the export; export again")
    fields = delivery.event.model_dump(mode="json", exclude_unset=True, exclude=_PERSONAL)
    known = {"id": delivery.id, "timestamp": moment(delivery.time), "flaws": output.flaws}
    return to_json({"type": "output"} | fields | known) + b"\n"


async def lines(access: StreamAccess, outputs: Sequence[Touched]) -> AsyncIterator[bytes]:
    """Credentials are masked, and the ids of conversations and users are left out."""
    for first in range(0, len(outputs), READ_AT_ONCE):
        some = outputs[first : first + READ_AT_ONCE]
        yield b"".join(await asyncio.gather(*(_line(access, output) for output in some)))
