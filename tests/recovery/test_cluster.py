"""The watchdog and recovery on Redis Cluster, where a command may touch only one slot."""

from metamesh.questions import controls, recovery, watchdog
from metamesh.questions.base import FORGET
from metamesh.questions.watchdog import AcceptRequest
from metamesh.runtime.scrape import scrape
from tests.clusters import RedisCluster
from tests.harness import TestMesh, eventually


async def test_a_fleet_incident_and_every_control_work_on_redis_cluster(nats, tmp_path, pager):
    names = [f"agent {n}" for n in range(20)]
    with RedisCluster(tmp_path) as redis:
        async with TestMesh(nats, redis, tmp_path) as mesh:
            policy = {"fallback_model": "mini", "check_every": 0.1} | pager.settings
            for _ in range(2):
                host = await mesh.start("scorer", "watchdog", "recovery", recovery=policy)

            async def say(values, agents):
                event = {"type": "confidence", "model": "big"}
                await mesh.publish(
                    *(event | {"agent_name": a, "confidence": v} for a in agents for v in values)
                )
                await mesh.settle()

            async def troubled():
                return (await mesh.ask(recovery.TROUBLED_AGENTS)).items

            await mesh.ask(recovery.SILENCE, agent_name=names[0], seconds=600)
            await say([0.9] * 5 + [0.5] * 5, names)
            await eventually(lambda: pager.pages)
            assert sorted(a["agent_name"] for a in await mesh.events("action")) == sorted(names[1:])
            assert len((await mesh.ask(recovery.ACTIONS)).items) == 19
            assert b'metamesh_fleet_incident_agents{model="big"} 19' in await scrape(host)

            await mesh.ask(recovery.PAUSE)
            standing = await mesh.ask(recovery.STANDING, agent_name=names[1], with_runs=True)
            assert [action.action for action in standing.items] == ["switch_model"]
            await mesh.ask(recovery.RESUME)
            await controls.accept(mesh.bus, AcceptRequest(agent_name=names[0]))
            for worker in ("watchdog", "recovery"):
                await mesh.ask(FORGET[worker], agent_name=names[1])
            await say([0.9] * 5, names[3:])

            async def one_is_left():
                return await troubled() == [names[2]]

            await eventually(one_is_left)
            assert (await mesh.ask(watchdog.AGENTS, order="worst")).agents[0].agent_name == names[2]
            (page,) = pager.pages
            await mesh.ask(recovery.RESOLVE, incident_id=page["incident_id"])
            assert await troubled() == []
            assert await mesh.events("deadletter") == []
