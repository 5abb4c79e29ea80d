"""A publisher that makes up a new `agent_name` each time."""

import time

from metamesh.questions.base import STATEFUL_WORKERS
from metamesh.runtime import host
from metamesh.runtime.pipeline.upkeep import sweep
from metamesh_services.cli.controls import forget_matching
from tests.runtime.test_delivery import start, task


def confidence(agent, value):
    return {"type": "confidence", "agent_name": agent, "confidence": value}


async def test_junk_leaves_room_under_the_cap_and_is_forgotten_by_a_pattern(mesh, monkeypatch, capsys):
    monkeypatch.setattr(host, "NAMES_PER_ANSWER", 4)
    mesh.use_virtual_clock(time.time())
    started = await mesh.start(*STATEFUL_WORKERS, recovery={"actions_per_minute": 8})
    await mesh.publish(*[confidence("real", 0.35)] * 20, *(confidence(f"tmp-{n}", 0.1) for n in range(10)))
    await mesh.settle()
    await mesh.publish(confidence("real", 0.25))
    await mesh.settle()
    assert [action["agent_name"][:3] for action in await mesh.events("action")] == ["tmp", "tmp", "rea"]

    capsys.readouterr()
    await forget_matching(mesh.settings(), "tmp-[12]", dry_run=True, as_json=False)
    assert capsys.readouterr().out.split() == ["tmp-1", "tmp-2"]
    await forget_matching(mesh.settings(), "tmp-*", dry_run=False, as_json=False)
    assert "Forgot 10 agents" in capsys.readouterr().out
    assert {name for worker in started.workers for name in await worker.store.agents()} == {"real"}


async def test_at_the_limit_only_one_off_names_make_room(mesh):
    mesh.use_virtual_clock(time.time())
    worker = await start(mesh, limits={"agents": 4})
    await mesh.publish(*[task(agent="busy")] * 20, *(task(agent=name) for name in ("back", "junk", "fresh")))
    await mesh.settle()

    async def backdate(index, name, hours):
        key = worker.store.shared_key(name, index)
        await worker.store.run([("ZADD", key, "XX", time.time() - hours * 3600, name)])

    for name, first, last in [("busy", 9, 9), ("back", 8, 6), ("junk", 2, 2)]:
        await backdate("newcomers", name, first)
        await backdate("agents", name, last)
    await sweep(worker)
    await mesh.publish(task(agent="new"))
    await mesh.settle()
    assert await worker.store.agents() == ["back", "busy", "fresh", "new"]
