"""The runtime's guarantees, shown with a worker that only counts."""

import asyncio
import collections
import json
import time
from functools import partial

import httpx
import pytest

from metamesh.events import Escalation, Task
from metamesh.events.codec import Outgoing
from metamesh.questions.base import FORGET, AskError
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.host import Host
from metamesh.runtime.pipeline.cache import OVERHEAD
from metamesh.runtime.pipeline.routing import sync
from metamesh.runtime.store import PARTITIONS
from metamesh.runtime.streams import ensure_streams
from metamesh.runtime.tasks import cancel_all
from metamesh.runtime.worker import SlowWork, Worker
from tests.harness import eventually


class Counter(Worker):
    """It counts in memory. A task `quiet` emits nothing, so its count waits for the next checkpoint."""

    name = "assessor"
    takes = (Task,)
    parts, loads = ("count",), {"count": None}
    after_batch = None

    async def load(self, tx, stored):
        return collections.Counter({name: int(value) for name, value in stored["count"].items()})

    def save(self, tx):
        tx.put("count", tx.state)
        return 1000

    async def handle(self, deliveries):
        await super().handle(deliveries)
        if self.after_batch:
            await self.after_batch()

    async def take(self, tx, task):
        if task.event.text == "slow":
            return self.defer(task)
        tx.state["n"] += 1
        if task.event.text == "poison":
            raise KeyError("poison")
        if task.event.text in ("timer", "cancel"):
            tx.set_timer("bell", task.time + 0.3 if task.event.text == "timer" else None)
        return task.event.text == "quiet" or tx.emit(
            task.cause.derive(Escalation, confidence=0, clarification="?")
        )

    async def wake(self, tx, timer, now):
        tx.state["rings"] += 1
        tx.is_urgent = True

    def slow_work(self):
        return SlowWork(Task, lambda task: self.mesh.bus.publish([task.cause.derive(Task, text="done")]), 2)


async def start(mesh, **settings):
    host = await mesh.adopt(Host(mesh.settings(**settings), lambda m: [Counter(m)], mesh.clock))
    return host.workers[0]


async def count(worker, agent="a", field="n"):
    (value,) = await worker.store.run([("HGET", worker.store.key(agent, "count"), field)])
    return int(value or 0)


def task(id=None, text="t", agent="a", **fields):
    return {"type": "task", "agent_name": agent, "id": id, "text": text, **fields}


async def test_three_replicas_count_each_event_once_though_all_are_published_twice(mesh):
    workers = [await start(mesh, delivery={"batch": 40}) for _ in range(3)]
    tasks = [task(n, agent=f"gpt-4.1 *béta* {{{n % 5}}}") for n in range(1000)]
    await mesh.publish(*tasks, *reversed(tasks))
    await mesh.settle()
    assert [await count(workers[0], f"gpt-4.1 *béta* {{{n}}}") for n in range(5)] == [200] * 5
    assert sorted(int(e["cause_id"]) for e in await mesh.events("escalation")) == list(range(1000))


async def test_without_an_id_each_publish_is_a_new_event(mesh):
    worker = await start(mesh)
    await mesh.publish(task(), task(), task(text="slow"), task(text="slow"))
    await mesh.settle()
    assert await count(worker) == 4


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"not json", "Invalid JSON"),
        (b'{"agent_name": "\xff"}', "not UTF-8"),
        (b'{"agent_name": "a", "text": {}}', "text: Input should be a valid string"),
        (b'{"agent_name": "a", "text": "", "x": ' + b"[" * 10_000 + b"]" * 10_000 + b"}", "nested deeper"),
        (b'{"agent_name": "a", "text": "", "x": ' + b"[" * 120 + b"]" * 120 + b"}", "nested deeper"),
        (b"\x01" * 1_040_000, "the limit is 1,000,000"),
    ],
    ids=["json", "encoding", "type", "very-deep", "deep", "large"],
)
async def test_a_bad_message_becomes_a_dead_letter_and_its_batch_goes_on(mesh, body, reason):
    await mesh.bus.send([Outgoing("metacognition.task", b) for b in (body, json.dumps(task()).encode())])
    worker = await start(mesh)
    await mesh.settle()
    (letter,) = await mesh.events("deadletter")
    assert reason in letter["reason"]
    assert letter["subject"] == "metacognition.task"
    assert letter["truncated"] == (len(body) > 1_000_000)
    assert await count(worker) == 1


async def test_an_event_that_breaks_its_handler_is_retried_and_then_dead_lettered(mesh):
    await mesh.publish(*(task(n, "poison" if n == 7 else "t") for n in range(20)))
    worker = await start(mesh, delivery={"tries": 2})
    await mesh.settle()
    (letter,) = await mesh.events("deadletter")
    assert (letter["cause_id"], await count(worker)) == ("7", 19)
    assert "failed 2 times: KeyError" in letter["reason"]


async def test_a_redis_outage_uses_up_no_tries(mesh):
    worker = await start(mesh, delivery={"tries": 1, "ack_wait": 1})
    await mesh.publish(task(1))
    await mesh.settle()
    mesh.redis.stop(kill=True)
    await mesh.publish(task(1), task(2))
    await eventually(lambda: mesh.hosts[0].pipelines[0].outage)
    assert "Redis" in (await mesh.hosts[0].problems())[0]
    mesh.redis.start()
    await mesh.settle()
    assert (await count(worker), await mesh.events("deadletter")) == (2, [])


async def test_work_resumes_after_nats_restarts(mesh):
    worker = await start(mesh)
    await mesh.publish(task(1))
    await mesh.settle()
    mesh.nats.stop(kill=True)
    await eventually(mesh.bus.problem)
    mesh.nats.start()
    await eventually(lambda: not mesh.bus.problem())
    await mesh.publish(task(2))
    await mesh.settle()
    assert await count(worker) == 2


async def test_what_was_committed_but_not_published_is_published_by_the_next_owner(mesh, monkeypatch):
    worker = await start(mesh)
    send = worker.mesh.bus.send

    async def fail_once(messages):
        if any(message.subject.endswith("escalation") for message in messages):
            monkeypatch.setattr(worker.mesh.bus, "send", send)
            raise UnavailableError("NATS: away")
        await send(messages)

    monkeypatch.setattr(worker.mesh.bus, "send", fail_once)
    await mesh.publish(task(1))
    await mesh.settle()
    assert worker.mesh.bus.send == send
    assert (len(await mesh.events("escalation")), await count(worker)) == (1, 1)


async def kill(mesh, worker):
    """End a replica as a crash would: with no last checkpoint, and without handing anything over."""
    (host,) = (each for each in mesh.hosts if worker in each.workers)
    await cancel_all(host.tasks + host.upkeep)
    host.pipelines = []
    await mesh.stop(host)


async def test_what_a_dead_owner_had_only_in_memory_is_read_again(mesh):
    first = await start(mesh, delivery={"ack_wait": 1})
    await mesh.publish(task(0))
    await mesh.settle()
    first.cache.partitions[first.cache.held(["a"])[0].partition].due = time.monotonic() + 600
    await mesh.publish(*(task(n, "quiet") for n in range(1, 10)), task(text="quiet"))
    await sync(mesh.bus, "assessor")
    assert (first.cache.held(["a"])[0].state["n"], await count(first)) == (11, 1)
    await kill(mesh, first)
    second = await start(mesh)
    await mesh.settle()
    assert await count(second) == 11


async def test_an_owner_that_hangs_loses_its_partitions_and_cannot_overwrite_its_successor(mesh):
    paused, resume = asyncio.Event(), asyncio.Event()

    async def pause():
        paused.set()
        await resume.wait()

    stale = await start(mesh, delivery={"ack_wait": 1})
    stale.after_batch = pause
    await mesh.publish(task(1))
    await paused.wait()
    other = await start(mesh)
    await mesh.publish(task(2))

    async def both_counted():
        return await count(other) == 2

    await eventually(both_counted)
    resume.set()
    await eventually(lambda: len(stale.cache.partitions) == PARTITIONS // 2)
    await mesh.settle()
    assert (await count(other), len(await mesh.events("escalation"))) == (2, 2)


async def test_replicas_share_the_partitions_out_as_they_come_and_go_while_events_flow(mesh):
    names, workers, sent = [f"agent {n}" for n in range(40)], [], 0

    async def shared(sizes):
        nonlocal sent
        await mesh.publish(*(task(text="quiet", agent=name) for name in names))
        sent += 1
        return sorted(len(worker.cache.partitions) for worker in workers) == sizes

    for sizes in ([16], [8, 8], [5, 5, 6]):
        workers.append(await start(mesh, delivery={"ack_wait": 1}))
        await eventually(partial(shared, sizes))
    await mesh.stop(mesh.hosts[0])
    del workers[0]
    await eventually(partial(shared, [8, 8]))
    await mesh.settle()
    assert [await count(workers[0], name) for name in names] == [sent] * 40


async def test_memory_holds_only_so_many_agents_and_the_rest_lose_nothing(mesh):
    worker, names = await start(mesh, delivery={"cache_bytes": 50_000}), [str(n) for n in range(600)]
    await mesh.publish(*(task(text="quiet", agent=name) for name in names * 3))
    await mesh.settle()
    assert len(worker.cache.held(names)) <= 50_000 / OVERHEAD
    assert {await count(worker, name) for name in names} == {3}


async def test_a_stream_that_is_made_anew_is_read_from_its_start(mesh):
    worker = await start(mesh)
    await mesh.publish(*[task()] * 3)
    await mesh.settle()
    await mesh.stop(mesh.hosts[0])
    await mesh.bus.jetstream.delete_stream("METAMESH")
    await ensure_streams(mesh.bus, mesh.settings())
    await mesh.publish(*[task()] * 20)
    worker = await start(mesh)
    await mesh.settle()
    assert await count(worker) == 23


async def test_work_resumes_when_nats_comes_back_empty(mesh):
    worker = await start(mesh)
    await mesh.publish(*[task()] * 3)
    await mesh.settle()
    for stream in await mesh.bus.jetstream.streams_info():
        await mesh.bus.jetstream.delete_stream(stream.config.name)
    await mesh.publish_patiently(task())

    async def counted():
        return await count(worker) == 4

    await eventually(counted)


async def test_a_timer_fires_once_though_its_owner_dies(mesh):
    first = await start(mesh, delivery={"ack_wait": 1})
    await cancel_all(mesh.hosts[0].upkeep)
    await mesh.publish(task(text="timer"))
    await mesh.settle()
    await kill(mesh, first)
    workers = [await start(mesh) for _ in range(2)]
    await eventually(lambda: count(workers[0], field="rings"))
    await mesh.settle()
    assert (await count(workers[0], field="rings"), await mesh.next_timer()) == (1, None)


async def test_a_timer_waits_for_the_backlog_that_cancels_it(mesh):
    await mesh.publish(task(text="timer", timestamp=time.time() - 60), *[task()] * 8, task(text="cancel"))
    worker = await start(mesh, delivery={"batch": 1})
    worker.after_batch = lambda: asyncio.sleep(0.1)
    await mesh.settle()
    assert (await mesh.next_timer(), await count(worker, field="rings")) == (None, 0)


async def test_a_timestamp_far_in_the_future_becomes_the_time_of_storing(mesh):
    await start(mesh)
    await mesh.publish(task(timestamp="2999-01-01T00:00:00Z"))
    await mesh.settle()
    assert not (await mesh.events("escalation"))[0]["timestamp"].startswith("2999")


async def test_agents_past_the_limit_are_refused_and_known_ones_go_on(mesh):
    worker = await start(mesh, limits={"agents": 2})
    await mesh.publish(*(task(agent=name) for name in "abca"))
    await mesh.settle()
    (letter,) = await mesh.events("deadletter")
    assert (letter["agent_name"], await count(worker)) == ("c", 2)
    assert "limits.agents" in letter["reason"]


async def test_forget_leaves_no_key_or_timer_of_the_agent(mesh):
    mesh.use_virtual_clock(time.time())
    worker = await start(mesh)
    await mesh.publish(task(text="timer", agent="gone"), task(agent="kept"))
    await mesh.settle()
    await mesh.ask(FORGET["assessor"], agent_name="gone")
    assert await worker.store.agents() == ["kept"]
    assert await mesh.database.run([("KEYS", "*gone*")]) == [[]]
    assert (await mesh.next_timer(), await mesh.database.run([("KEYS", "*timers")])) == (None, [[]])


async def test_a_question_for_a_missing_worker_names_it(mesh):
    with pytest.raises(AskError, match="the critic worker is not running"):
        await mesh.ask(FORGET["critic"], agent_name="a")


async def test_state_of_a_newer_format_is_refused_and_left_alone(mesh):
    await mesh.database.run([("SET", "mm:format", 99)])
    with pytest.raises(StartError, match="format 99"):
        await start(mesh)
    assert await mesh.database.run([("GET", "mm:format")]) == [b"99"]


async def test_a_restart_updates_its_consumer_and_keeps_the_operators_stream_settings(mesh):
    await start(mesh)
    config = (await mesh.bus.jetstream.stream_info("METAMESH")).config
    await mesh.bus.jetstream.update_stream(config.evolve(max_age=999))
    await start(mesh, delivery={"ack_wait": 42})
    assert (
        await mesh.bus.jetstream.consumer_info("METAMESH_WORK", "assessor-deferred")
    ).config.ack_wait == 42
    assert (await mesh.bus.jetstream.stream_info("METAMESH")).config.max_age == 999


async def test_a_process_serves_its_probes_logs_json_and_drains_on_sigterm(mesh):
    process = await mesh.spawn("scorer")
    assert 'metamesh_dead_letters_total{worker="scorer"} 0' in httpx.get(f"{process.url}/metrics").text
    assert httpx.get(f"{process.url}/healthz").is_success
    process.terminate()
    assert await asyncio.to_thread(process.wait) == 0
    assert [json.loads(line)["event"] for line in process.log.read_text().splitlines()] == [
        "starting",
        "ready",
        "stopped",
    ]


async def test_after_a_death_every_batch_is_stored_so_that_a_second_death_slows_nothing(mesh):
    await kill(mesh, await start(mesh, delivery={"ack_wait": 1}))
    await mesh.publish(*(task(n, "quiet") for n in range(50)))
    worker = await start(mesh, delivery={"batch": 10, "checkpoint_every": 60})

    def are_all_stored():
        return [each.saved.sequence for each in worker.cache.partitions.values()] == [50] * 16

    await eventually(are_all_stored, 15)


async def test_a_replica_that_has_dropped_its_memory_still_hands_over_what_redis_has_in_its_name(mesh):
    first = await start(mesh)
    (pipeline,) = mesh.hosts[0].pipelines
    async with pipeline.turn():
        second = await start(mesh)
        pipeline.owners[0].discard()
    await eventually(lambda: [len(each.cache.partitions) for each in (first, second)] == [8, 8], 20)
