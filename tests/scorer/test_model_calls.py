"""The rater in the scorer, against a scripted server that fails in every way."""

import asyncio
import threading

from prometheus_client import REGISTRY

from metamesh.questions.scorer import REVIEWED
from metamesh.runtime.model import HANGING_AFTER, Model, ModelError
from tests.harness import eventually
from tests.scripted_model import Reply, ScriptedModel

RATING = '{"confidence": 0.7}'


def output(id, output="text"):
    return {"type": "output", "agent_name": "a", "id": str(id), "output": output}


def calls(result):
    return (
        REGISTRY.get_sample_value("metamesh_model_calls_total", {"worker": "scorer", "result": result}) or 0
    )


async def scored(mesh, count):
    async def enough():
        events = await mesh.events("confidence")
        return len(events) >= count and {event["output_id"]: event for event in events}

    return await eventually(enough)


async def test_a_failing_model_gives_null_a_reason_and_a_metric(mesh):
    scripts = {
        "recovers": [Reply(status=429, headers={"Retry-After": 0}), RATING],
        "limited": [Reply(status=429, headers={"Retry-After": 3600})],
        "broken": [Reply(status=500)] * 2,
        "refused": [Reply(status=401)],
        "garbled": [Reply(raw=b"<html>")] * 2,
        "babbles": ["```json\n999999999999"],
        "cut": [Reply(RATING, finish_reason="length")],
        "unpaid": [Reply(status=429, raw=b'{"error": {"code": "insufficient_quota", "message": "Pay."}}')],
    }

    def script(request):
        return next(left for name, left in scripts.items() if name in request["messages"][-1]["content"]).pop(
            0
        )

    before = {result: calls(result) for result in ("ok", "rate_limited", "error")}
    with ScriptedModel(script) as model:
        await mesh.start("scorer", **model.settings, model_calls={"retries": 1})
        await mesh.publish(*(output(name, name) for name in scripts))
        events = await scored(mesh, len(scripts))
    assert len(model.requests) == 11
    assert {event["protocol_name"] for event in events.values()} == {"llm_self_rating"}
    assert events.pop("recovers")["confidence"] == 0.7
    assert {event["confidence"] for event in events.values()} == {None}
    assert all(event["metadata"]["protocol_error"] for event in events.values())
    assert "model_calls.max_tokens" in events["cut"]["metadata"]["protocol_error"]
    assert "insufficient_quota" in events["unpaid"]["metadata"]["protocol_error"]
    assert "429" in events["limited"]["metadata"]["protocol_error"]
    assert {result: calls(result) - was for result, was in before.items()} == {
        "ok": 2,
        "rate_limited": 2,
        "error": 7,
    }


async def test_an_output_is_not_reviewed_while_it_waits_for_the_model(mesh):
    answer = threading.Event()
    with ScriptedModel(lambda request: RATING if answer.wait(90) else "") as model:
        await mesh.start("scorer", **model.settings, model_calls={"timeout": 90})
        await mesh.publish(output("slow"))
        early = await mesh.ask(REVIEWED, seconds=0.3)
        answer.set()
        assert not early.reviewed
        request = REVIEWED.request(seconds=60)
        answers = await asyncio.gather(*(mesh.bus.ask(REVIEWED, request, 60) for _ in range(5)))
    assert all(each.reviewed for each in answers)
    assert [event["confidence"] for event in await mesh.events("confidence")] == [0.7]


async def test_a_hanging_model_delays_no_other_output_and_replicas_each_take_their_share(mesh):
    answer = threading.Event()
    with ScriptedModel(lambda request: RATING if answer.wait(90) else "") as model:
        try:
            for _ in range(2):
                await mesh.start("scorer", **model.settings, model_calls={"concurrency": 2, "timeout": 90})
            await mesh.publish(*(output(n) for n in range(10)), output("quick", {"confidence": 0.9}))
            await eventually(lambda: len(model.requests) >= 4)
            await mesh.publish(output("later", {"confidence": 0.9}))
            assert set(await scored(mesh, 2)) == {"quick", "later"}
            assert len(model.requests) == 4
        finally:
            answer.set()
        await mesh.settle()
    assert len(await mesh.events("confidence")) == 12


async def test_replicas_share_the_budget_and_unsampled_outputs_cost_nothing(mesh):
    with ScriptedModel(lambda request: RATING) as model:
        for _ in range(2):
            await mesh.start("scorer", **model.settings, model_calls={"daily_budget": 5, "sample_rate": 0.5})
        await mesh.publish(*(output(n) for n in range(40)))
        events = (await scored(mesh, 40)).values()
    unsampled = [event for event in events if event["metadata"].get("sampled") is False]
    assert 10 <= len(unsampled) <= 30
    assert {event["protocol_name"] for event in unsampled} == {"none"}
    assert len(model.requests) == sum(event["confidence"] == 0.7 for event in events) == 5
    assert sum("budget" in event["metadata"].get("protocol_error", "") for event in events) == 35 - len(
        unsampled
    )


async def test_an_output_published_again_is_not_rated_again(mesh):
    with ScriptedModel(lambda request: RATING) as model:
        await mesh.start("scorer", **model.settings)
        for _ in range(2):
            await mesh.publish(output(1), output(1))
            await mesh.settle()
    assert len(model.requests) == len(await mesh.events("confidence")) == 1
    assert len(await mesh.events("measurement")) == 1


async def test_an_output_is_measured_before_it_is_rated_and_no_rating_presents_a_garbled_one(mesh):
    answer = threading.Event()
    with ScriptedModel(lambda request: '{"confidence": 0.99}' if answer.wait(90) else "") as model:
        try:
            await mesh.start("scorer", **model.settings)
            await mesh.publish(output(1, "again " * 50))
            (measurement,) = await eventually(lambda: mesh.events("measurement"))
        finally:
            answer.set()
        event = (await scored(mesh, 1))["1"]
    assert (measurement["faults"], event["confidence"]) == (["garbled"], 0.99)
    assert event["gate"] == "signal_uncertainty"


async def test_while_the_model_hangs_one_call_probes_and_the_rest_fail_at_once(mesh):
    with ScriptedModel(lambda request: Reply(RATING, delay=60)) as server:
        limits = {"timeout": 0.5, "retries": 0, "concurrency": HANGING_AFTER}
        model = Model("scripted", mesh.settings(**server.settings, model_calls=limits), mesh.database)

        async def failures(count):
            results = await asyncio.gather(
                *(model.complete("scorer", "", "x") for _ in range(count)), return_exceptions=True
            )
            return sorted(str(result) for result in results if isinstance(result, ModelError))

        assert await failures(HANGING_AFTER) == ["the model failed: no reply in 0.5 seconds"] * HANGING_AFTER
        skipped = calls("skipped")
        assert len(await failures(20)) == 20
        assert calls("skipped") - skipped == 19

        async def works_again():
            return not await failures(3)

        server.script = lambda request: RATING
        await eventually(works_again)
