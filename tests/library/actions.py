"""Actions as recovery would send them."""

import time
import uuid

from metamesh.events import Action
from metamesh.questions.base import Page
from metamesh.questions.recovery import STANDING
from tests.harness import eventually


def action(kind, agent_name="bot", expires_in=600, **fields):
    defaults = {
        "id": uuid.uuid4().hex,
        "timestamp": time.time(),
        "detection_id": "detection",
        "reason": "a test asked for it",
        "expires_at": time.time() + expires_in,
    }
    return Action(agent_name=agent_name, action=kind, **defaults | fields)


async def answer_standing(mesh, standing):
    async def reply(message):
        await message.respond(Page(items=standing).model_dump_json().encode())

    await mesh.bus.client.subscribe(STANDING.subject, cb=reply)
    await mesh.bus.client.flush()


async def stand(mesh, client, *actions):
    await mesh.bus.publish(actions)
    await eventually(lambda: actions[-1] in client.standing_actions())


async def results(mesh, client):
    """Each reported action's id and status."""
    assert await client.flush(60)
    return [(result["action_id"], result["status"]) for result in await mesh.events("action_result")]
