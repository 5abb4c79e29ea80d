import time

import pytest

from metamesh.questions.base import FORGET, AskError
from metamesh.questions.selfmodel import COVERAGE, KNOWING_AGENTS, SELF_MODEL
from tests.clusters import RedisCluster
from tests.harness import TestMesh, eventually

NOW, DAY = 1_800_000_000, 86_400
AGENT = "gpt-4.1 *béta*"


def event(kind, /, days_ago=0, **fields):
    return {"type": kind, "agent_name": AGENT, "timestamp": NOW - days_ago * DAY, **fields}


def facts(entity, count, worth=0.9, **fields):
    return [event("fact", entity=entity, fact_id=f"{entity}{n}", worth=worth, **fields) for n in range(count)]


def recalls(topic, hits, misses, **fields):
    return [event("recall", topic=topic, hit=n < hits, **fields) for n in range(hits + misses)]


@pytest.fixture
def knowing(mesh):
    """Start a worker if there is none, give it events, and return its self-model."""
    mesh.use_virtual_clock(NOW)

    async def know(*events, **settings):
        if not mesh.hosts:
            await mesh.start("selfmodel", **settings)
        await mesh.publish(*events)
        await mesh.settle()
        return await mesh.ask(SELF_MODEL, agent_name=AGENT)

    return know


async def test_advice_follows_coverage_and_the_age_of_facts_at_the_time_of_asking(mesh, knowing):
    await knowing(*facts("auth", 10), *facts("thin", 4), event("fact", entity="declared", kind="file"))

    async def told(entity):
        row = await mesh.ask(COVERAGE, agent_name=AGENT, entity=entity)
        return row.coverage, row.freshness, row.advice

    assert await told("auth") == ("expert", "current", "trust_recall")
    assert await told("thin") == ("aware", "current", "verify")
    assert await told("declared") == await told("never seen") == ("blind", "stale", "ask")
    await mesh.advance(30 * DAY + 1)
    assert await told("auth") == ("expert", "aging", "verify")


async def test_a_fact_counts_until_its_valid_to_which_a_later_version_can_move(mesh, knowing):
    async def counts(after):
        await mesh.advance(after)
        return {row.entity: row.fact_count for row in (await knowing()).confidence_map}

    await knowing(*facts("a", 1100, valid_to=NOW + DAY), *facts("b", 2, valid_to=NOW + 3 * DAY))
    await knowing(*facts("a", 2, valid_to=NOW + 2 * DAY), *facts("b", 1, valid_to="9999-12-31T00:00:00Z"))
    await knowing(*facts("a", 1))
    assert await counts(DAY - 1) == {"a": 1100, "b": 2}
    await mesh.stop(mesh.hosts[0])
    await knowing()
    assert await counts(1) == {"a": 2, "b": 2}
    assert await counts(DAY) == {"a": 1, "b": 2}
    assert await counts(DAY) == {"a": 1, "b": 1}
    # An earlier version that arrives late does not revive a fact.
    assert (await knowing(*facts("a", 5, days_ago=1))).confidence_map[0].fact_count == 1


async def test_a_fact_is_retired_on_time_by_the_real_clock(mesh):
    await mesh.start("selfmodel")
    await mesh.publish(
        *facts("a", 2, timestamp=None), *facts("a", 1, timestamp=None, valid_to=time.time() + 2)
    )
    await mesh.settle()

    async def has_one():
        return (await mesh.ask(COVERAGE, agent_name=AGENT, entity="a")).fact_count == 1

    await eventually(has_one)


async def test_a_huge_worth_leaves_no_trace_once_replaced(knowing):
    await knowing(*facts("a", 10, worth=0.7))
    assert (await knowing(*facts("a", 2, worth=1.7e308))).confidence_map[0].coverage == "expert"
    (row,) = (await knowing(*facts("a", 2, worth=0.7))).confidence_map
    assert (row.coverage, row.avg_worth) == ("familiar", 0.7)


async def test_trends_set_the_last_seven_days_against_the_seven_before(knowing):
    second = 1 / DAY
    model = await knowing(
        *recalls("t", 3, 0, days_ago=7, latency_ms=10),
        *recalls("t", 0, 1),
        *recalls("t", 1, 0, days_ago=7 + second, latency_ms=40),
        *recalls("t", 0, 1, days_ago=14, latency_ms=0),
        *recalls("t", 9, 0, days_ago=14 + second, latency_ms=999),
        *recalls("t", 9, 0, days_ago=16, latency_ms=999),
        event("run_end", run_id="1", success=True, days_ago=8),
        event("run_end", run_id="2", success=False, summary_quality=0.8),
    )
    assert {name: tuple(dict(trend).values()) for name, trend in model.trends.items()} == {
        "recall_hit_rate": (0.75, 0.5, 0.25),
        "avg_recall_latency": (10, 20, -10),
        "session_collapse_quality": (0.8, None, None),
        "strategy_success_rate": (0, 1, -1),
    }


async def test_gaps_and_strengths_on_each_threshold(mesh, knowing):
    model = await knowing(
        *recalls("too few", 0, 2),
        *recalls("too few", 0, 9, days_ago=30.001),
        *recalls("three", 0, 3, days_ago=30),
        *recalls("four", 0, 4),
        *recalls("five", 1, 4),
        *recalls("at 0.3", 3, 7),
        *recalls("at 0.6", 3, 2),
        *recalls("modest", 5, 0),
        *recalls("no facts", 5, 0),
        *facts("modest", 3, worth=0.7),
        *(fact for topic in ("at 0.6", "at 0.3", "too few") for fact in facts(topic, 2)),
    )
    assert [tuple(dict(gap).values()) for gap in model.knowledge_gaps] == [
        ("at 0.3", 10, 0.3, "search_codebase"),
        ("five", 5, 0.2, "ask_user"),
        ("four", 4, 0, "wait_for_data"),
        ("three", 3, 0, "wait_for_data"),
    ]
    assert [dict(row) for row in model.strengths] == [{"topic": "at 0.6", "avg_worth": 0.9, "fact_count": 2}]

    one = await mesh.ask(SELF_MODEL, agent_name=AGENT, entity="three", limit=1)
    assert [(row.entity, row.coverage) for row in one.confidence_map] == [("three", "blind")]
    assert ([gap.topic for gap in one.knowledge_gaps], one.strengths) == (["three"], [])
    only = await mesh.ask(SELF_MODEL, agent_name=AGENT, aspect="gaps", limit=1)
    assert only.model_dump(exclude_defaults=True) == {"knowledge_gaps": [dict(model.knowledge_gaps[0])]}
    await mesh.advance(31 * DAY)
    assert (await knowing()).knowledge_gaps == []


async def test_lists_come_in_pages_and_forget_leaves_nothing(mesh, knowing):
    other = event("run_end", run_id="r", success=True, agent_name="z")
    await knowing(*facts("b", 1), *facts("é", 2), *facts("a", 1), *recalls("a", 1, 0), other)
    first = await mesh.ask(SELF_MODEL, agent_name=AGENT, limit=2)
    rest = await mesh.ask(SELF_MODEL, agent_name=AGENT, limit=2, cursor=first.next)
    assert ([row.entity for row in first.confidence_map + rest.confidence_map], rest.next) == (
        ["é", "a", "b"],
        None,
    )
    with pytest.raises(AskError, match="cursor"):
        await mesh.ask(SELF_MODEL, agent_name=AGENT, cursor="made up")
    assert dict(await mesh.ask(KNOWING_AGENTS, limit=1)) == {"items": [AGENT], "next": AGENT}
    assert dict(await mesh.ask(KNOWING_AGENTS, cursor=AGENT)) == {"items": ["z"], "next": None}
    await mesh.ask(FORGET["selfmodel"], agent_name=AGENT)
    assert await mesh.database.run([("KEYS", "*gpt*")]) == [[]]
    assert (await mesh.ask(KNOWING_AGENTS)).items == ["z"]


async def test_limits_refuse_what_is_new_and_still_take_replacements(mesh, knowing):
    limits = {"limits": {"entities_per_agent": 2}, "selfmodel": {"facts_per_agent": 3, "topics_per_agent": 2}}
    await knowing(*facts("a", 2), *facts("b", 1), *recalls("old", 0, 3, days_ago=2), **limits)
    model = await knowing(
        *facts("b", 2, worth=0.1), event("fact", entity="c"), *recalls("x", 0, 3), *recalls("y", 0, 3)
    )
    assert [(row.entity, row.fact_count, row.avg_worth) for row in model.confidence_map] == [
        ("a", 2, 0.9),
        ("b", 1, 0.1),
    ]
    assert [gap.topic for gap in model.knowledge_gaps] == ["x", "y"]
    fact, entity = (letter["reason"] for letter in await mesh.events("deadletter"))
    assert "selfmodel.facts_per_agent" in fact
    assert "limits.entities_per_agent" in entity


async def test_what_is_too_old_to_matter_leaves_redis_and_a_recall_keeps_facts_alive(mesh, knowing):
    await knowing(*facts("a", 2), *facts("a", 1, valid_to=NOW), *recalls("old", 1, 0))
    key = mesh.hosts[0].workers[0].store.key
    aged = [("ZADD", key(AGENT, "retired"), "XX", 1, "a0"), ("EXPIRE", key(AGENT, "created"), 1000)]
    await mesh.database.run(aged)
    await mesh.advance(31 * DAY)
    await knowing(*recalls("new", 1, 0, days_ago=-31))
    topics, life = await mesh.database.run([("HKEYS", key(AGENT, "topics")), ("TTL", key(AGENT, "created"))])
    assert (topics, life > 90 * DAY) == ([b"new"], True)
    await knowing(event("fact", entity="a"))
    assert await mesh.database.run([("HKEYS", key(AGENT, "facts"))]) == [[b"a1"]]


async def test_replicas_count_each_event_once(mesh):
    for _ in range(2):
        await mesh.start("selfmodel", delivery={"batch": 20})
    events = [*facts("a", 150), *facts("a", 50, valid_to=0), *recalls("a", 100, 200)]
    events = [{**each, "id": n, "timestamp": None} for n, each in enumerate(events)]
    await mesh.publish(*events, *events[150:])
    await mesh.settle()
    model = await mesh.ask(SELF_MODEL, agent_name=AGENT)
    assert (model.confidence_map[0].fact_count, model.knowledge_gaps[0].recall_attempts) == (100, 300)


async def test_every_view_works_on_redis_cluster(nats, tmp_path):
    events = [
        *facts("auth", 10),
        *recalls("auth", 3, 0),
        *recalls("tax", 0, 5),
        event("run_end", run_id="r", success=True),
    ]
    # Enough agents to land on every node.
    names = [f"agent-{number}" for number in range(8)]
    with RedisCluster(tmp_path) as cluster:
        async with TestMesh(nats, cluster, tmp_path) as mesh:
            mesh.use_virtual_clock(NOW)
            await mesh.start("selfmodel")
            await mesh.publish(*(each | {"agent_name": name} for name in names for each in events))
            await mesh.settle()
            for name in names:
                model = await mesh.ask(SELF_MODEL, agent_name=name)
                assert [(row.entity, row.coverage) for row in model.confidence_map] == [("auth", "expert")]
                assert [row.topic for row in (*model.knowledge_gaps, *model.strengths)] == ["tax", "auth"]
                assert model.trends["strategy_success_rate"].current == 1
            await mesh.ask(FORGET["selfmodel"], agent_name=names[0])
            assert (await mesh.ask(KNOWING_AGENTS)).items == names[1:]
