"""The runtime's guarantees, shown with a worker that only counts."""

import asyncio
import json
import time

import httpx
import pytest

from metamesh.events import Escalation, Task
from metamesh.events.codec import Outgoing
from metamesh.questions.base import FORGET, AskError
from metamesh.runtime import shard, upkeep
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh.runtime.host import Host
from metamesh.runtime.worker import Subscription, Worker
from tests.harness import eventually


class Counter(Worker):
    name = "assessor"
    parts = ("count",)
    before_commit = None

    def subscriptions(self):
        return [
            Subscription(Task, self.on_tasks),
            Subscription(Task, self.count, concurrency=2, deferred=True),
        ]

    async def on_tasks(self, tasks):
        await self.defer(task for task in tasks if task.event.text == "slow")
        await self.count([task for task in tasks if task.event.text != "slow"])

    async def count(self, tasks):
        await self.store.transact(tasks, self.decide, lambda tx: {"count": ["n"]})

    async def decide(self, transactions):
        for tx in transactions:
            tx.put("count", {"n": int(tx.loaded["count"].get("n", 0)) + len(tx.deliveries)})
            for task in tx.deliveries:
                if task.event.text == "poison":
                    raise KeyError("poison")
                if task.event.text == "timer":
                    tx.set_timer("bell", task.time + 0.3)
                if task.event.text == "cancel":
                    tx.cancel_timer("bell")
                tx.emit(task.cause.derive(Escalation, confidence=0, clarification="?"))
        if self.before_commit:
            await self.before_commit()

    async def tick(self, until):
        async def ring(transactions):
            for tx in transactions:
                tx.write("HINCRBY", "count", "rings", 1)

        await self.store.fire(until, ring)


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
    await asyncio.sleep(1.5)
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


async def test_what_was_committed_but_not_published_is_published_by_a_sweep(mesh, monkeypatch):
    mesh.use_virtual_clock(time.time())
    worker = await start(mesh)
    send = worker.mesh.bus.send

    async def fail_once(messages):
        if messages:
            monkeypatch.setattr(worker.mesh.bus, "send", send)
            raise UnavailableError("NATS: away")

    monkeypatch.setattr(worker.mesh.bus, "send", fail_once)
    await mesh.publish(task(1))
    await mesh.settle()
    assert await mesh.events("escalation") == []
    for _ in range(4):
        await worker.store.sweep()
    assert (len(await mesh.events("escalation")), await count(worker)) == (1, 1)


async def test_a_replica_that_lost_its_lease_cannot_overwrite_its_successor(mesh, monkeypatch):
    monkeypatch.setattr(shard, "LEASE_MS", 50)
    paused, resume = asyncio.Event(), asyncio.Event()

    async def pause():
        paused.set()
        await resume.wait()

    (await start(mesh)).before_commit = pause
    await mesh.publish(task(1))
    await paused.wait()
    other = await start(mesh)
    await mesh.publish(task(2))
    await eventually(lambda: count(other))
    resume.set()
    await mesh.settle()
    assert await count(other) == 2


async def test_a_timer_fires_once_across_replicas(mesh):
    workers = [await start(mesh) for _ in range(3)]
    await mesh.publish(task(text="timer"))
    await eventually(lambda: count(workers[0], field="rings"))
    await asyncio.gather(*(worker.tick(time.time()) for worker in workers))
    assert await count(workers[0], field="rings") == 1


async def test_an_idle_replica_fires_a_timer_that_a_dead_one_left(mesh):
    worker = await start(mesh)
    await asyncio.sleep(2 * upkeep.TICK)
    await mesh.database.run([("ZADD", worker.store.shared_key("a", "timers"), time.time(), "a bell")])
    await eventually(lambda: count(worker, field="rings"))


async def test_a_timer_waits_for_the_backlog_that_cancels_it(mesh):
    await mesh.publish(task(text="timer", timestamp=time.time() - 60), *[task()] * 8, task(text="cancel"))
    worker = await start(mesh, delivery={"batch": 1})
    worker.before_commit = lambda: asyncio.sleep(0.1)
    await mesh.settle()
    assert (await worker.store.next_timer(), await count(worker, field="rings")) == (None, 0)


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
    assert await worker.store.next_timer() is None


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
    assert (await mesh.bus.jetstream.consumer_info("METAMESH", "assessor-task")).config.ack_wait == 42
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
