"""Events that the stream evicts before a worker has read them."""

import json

from metamesh.runtime.losses import audit
from metamesh.runtime.scrape import scrape
from metamesh_services.cli import status
from tests.harness import eventually
from tests.runtime.test_delivery import count, start, task


async def keep_only(mesh, messages):
    config = (await mesh.bus.jetstream.stream_info("METAMESH")).config
    await mesh.bus.jetstream.update_stream(config.evolve(max_msgs=messages))


async def test_what_overflows_while_a_worker_is_down_is_counted_once_and_told(mesh, capsys, monkeypatch):
    await keep_only(mesh, 10)
    await start(mesh)
    await mesh.stop(mesh.hosts[0])
    await mesh.publish(*[task()] * 50)
    worker, _ = await start(mesh), await start(mesh)
    await mesh.settle()
    assert await count(worker) == 10
    for host in mesh.hosts:
        assert b'metamesh_events_lost_total{worker="assessor"} 40.0' in await scrape(host)
    assert "events were lost" in capsys.readouterr().out
    monkeypatch.setattr(status, "QUIET", 0.01)
    await status.show_status(mesh.settings(), None, as_json=True)
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert any("The assessor worker has lost up to 40 events" in problem for problem in problems)


async def test_evicting_what_a_worker_has_read_or_never_reads_is_no_loss_even_after_a_restart(mesh):
    facts = [{"type": "fact"}] * 30
    await keep_only(mesh, 10)
    await mesh.publish(*facts)
    await start(mesh)
    await mesh.publish(task())
    await mesh.settle()
    await mesh.stop(mesh.hosts[0])
    for _ in range(3):
        await mesh.publish(*facts[:8])
        assert await audit(mesh.bus) == {}
    mesh.nats.stop()
    await eventually(mesh.bus.problem)
    mesh.nats.start()
    await eventually(lambda: not mesh.bus.problem())
    assert await audit(mesh.bus) == {}
