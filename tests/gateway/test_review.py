"""The review queue over HTTP, and who may use it."""

from tests.gateway.test_tokens import API, TOKENS, as_
from tests.releases import RIGHT, release

OUR_VIEWER = {"name": "our-viewer", "token": "hush-our-viewer", "role": "read", "agents": ["our-*"]}


async def test_a_token_sees_and_grades_only_its_agents_and_a_reader_grades_none(mesh, serve):
    client = await serve("scorer", "watchdog", gateway={"tokens": [*TOKENS, OUR_VIEWER]})
    for name in ("our-1", "their-1"):
        await release(mesh, name, "v1")
        await release(mesh, name, "v2", is_good=False)

    async def queue(token, name):
        return await client.get(f"{API}/review", params={"agent_name": name}, headers=as_(token))

    async def grade(token, name, item):
        body = {"agent_name": name, "item_id": item["id"], "score": 1}
        return (await client.post(f"{API}/review", json=body, headers=as_(token))).status_code

    ours = (await queue("our-viewer", "our-1")).json()["items"][0]
    theirs = (await queue("viewer", "their-1")).json()["items"][0]
    for token, name in [("our-ops", "their-1"), ("our-viewer", "their-1"), ("our-agents", "our-1")]:
        assert (await queue(token, name)).status_code == 403
    for token in ("viewer", "our-viewer", "our-agents", "sender"):
        assert await grade(token, "our-1", ours) == 403
    assert await grade("our-ops", "their-1", theirs) == 403
    assert await grade("our-ops", "our-1", theirs) == 404
    await mesh.settle()
    assert await mesh.events("outcome") == []

    assert await grade("our-ops", "our-1", ours) == 200
    await mesh.settle()
    assert [(e["agent_name"], e["graded_by"]) for e in await mesh.events("outcome")] == [("our-1", "person")]


async def test_peoples_grades_give_a_verdict_with_no_judge(mesh, serve):
    client = await serve("scorer", "watchdog")
    await release(mesh, "a", "v1")
    await release(mesh, "a", "v2", is_good=False)
    for _ in range(8):
        queue = (await client.get(f"{API}/review", params={"agent_name": "a"})).json()
        for item in queue["items"]:
            assert item.keys() == {"id", "task", "output"}
            body = {"agent_name": "a", "item_id": item["id"], "score": float(RIGHT in item["output"])}
            assert (await client.post(f"{API}/review", json=body | {"score": 2})).status_code == 422
            assert (await client.post(f"{API}/review", json=body)).is_success
    await mesh.settle()
    assert [(e["verdict"], e["signal"]) for e in await mesh.events("verdict")] == [("worse", "score:review")]
