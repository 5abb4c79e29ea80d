"""Events that the stream evicts before a worker has read them."""

import json
from functools import partial

from metamesh.runtime.pipeline.progress import backlogs
from metamesh.runtime.scrape import scrape
from metamesh_services.cli import status
from tests.harness import eventually
from tests.runtime.test_delivery import count, start, task


async def keep_only(mesh, messages):
    config = (await mesh.bus.jetstream.stream_info("METAMESH")).config
    await mesh.bus.jetstream.update_stream(config.evolve(max_msgs=messages))


async def is_told(host):
    return b'metamesh_events_lost_total{worker="assessor"} 40.0' in await scrape(host)


async def test_what_overflows_while_a_worker_is_down_is_counted_once_and_told(mesh, capsys, monkeypatch):
    await keep_only(mesh, 10)
    await start(mesh)
    await mesh.stop(mesh.hosts[0])
    await mesh.publish(*[task()] * 50)
    worker, _ = await start(mesh), await start(mesh)
    await mesh.settle()
    assert await count(worker) == 10
    for host in mesh.hosts:
        await eventually(partial(is_told, host))
    assert "events were lost" in capsys.readouterr().out
    monkeypatch.setattr(status, "QUIET", 0.01)
    await status.show_status(mesh.settings(), None, as_json=True)
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert any("The assessor worker has lost up to 40 messages" in problem for problem in problems)


async def test_evicting_what_a_worker_has_read_or_what_came_before_it_is_no_loss(mesh):
    await keep_only(mesh, 10)
    await mesh.publish(*[{"type": "fact"}] * 30)
    for _ in range(3):
        await start(mesh)
        await mesh.settle()
        await mesh.publish(*[task(text="quiet")] * 6)
        await mesh.settle()
        await mesh.stop(mesh.hosts[0])
    assert [(each.messages, each.lost) for each in await backlogs(mesh.bus)] == [(0, 0), (0, 0)]


async def test_the_backlog_of_a_worker_that_is_down_is_known(mesh):
    await start(mesh)
    await mesh.stop(mesh.hosts[0])
    await keep_only(mesh, 10)
    await mesh.publish(*[task()] * 8)
    events, _ = await backlogs(mesh.bus)
    assert (events.worker, events.messages, events.eviction_ratio) == ("assessor", 8, 0.8)
