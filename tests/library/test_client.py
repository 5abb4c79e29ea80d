import asyncio
import ssl
import subprocess
import threading
import time
import uuid

import nats as nats_py
import numpy as np
import pytest

from metamesh import AskError, Client, SyncClient, labelled
from metamesh.agent import background
from metamesh.events import Task
from metamesh.events.codec import FLEET_TYPES
from metamesh_services.cli.servers import nats_server
from tests.harness import eventually, patiently
from tests.library.actions import action, answer_standing, results


@pytest.fixture
async def client(mesh):
    async with Client("bot", nats_url=mesh.nats.url, model="primary", agent_version="1.2") as client:
        assert await client.ready(60)
        yield client


async def test_every_fleet_event_arrives_with_an_id_and_a_time(mesh, client):
    client.task("add", run_id="r")
    client.step("sum", run_id="r", args=[1, 2], observation=3)
    output_id = client.output({"answer": 3}, run_id="r")
    client.confidence(None, output_id=output_id)
    client.run_end("r", True)
    client.outcome(output_id, True)
    client.fact("sums", fact_id="f")
    client.recall("sums", False)
    client.report(action("retry"), "declined")
    assert await client.flush(60)

    for event_type in FLEET_TYPES:
        [event] = await mesh.events(event_type)
        assert (event["agent_name"], event["agent_version"]) == ("bot", "1.2")
        assert event["model"] == (None if event_type == "outcome" else "primary")
        assert event["id"]
        assert event["timestamp"]
    assert (await mesh.events("output"))[0]["id"] == output_id
    assert (client.stats.sent, client.stats.dropped) == (len(FLEET_TYPES), 0)


async def test_a_bad_event_is_counted_and_explained_but_never_raised(mesh, client, caplog):
    client.confidence(7)
    client.output("x" * 2_000_000)
    client.publish({"type": "action"})
    client.publish(None)
    client.publish(Task(agent_name="bot", text="fine"))
    client.output("fine", tsak="misspelt")
    assert await client.flush(60)
    assert (client.stats.sent, client.stats.dropped) == (2, 4)
    assert "Output has no tsak" in caplog.text
    assert "confidence: Input should be less than or equal to 1" in caplog.text


async def test_an_output_takes_the_text_labels_and_start_of_its_runs_task(mesh):
    async with Client("bot", nats_url=mesh.nats.url, labels={"region": "eu", "topic": "other"}) as client:
        client.task("Refund me", run_id="r", labels={"topic": "refunds"})
        await asyncio.sleep(0.02)
        with labelled(tenant=7):
            client.output("Done", run_id="r", measures={"cost": 0.5}, labels={"region": "us"})
        client.output("And again", run_id="r")
        client.output("Unrelated")
    first, second, unrelated = await mesh.events("output")
    assert first["labels"] == {"region": "us", "topic": "refunds", "tenant": "7"}
    assert (first["task"], first["measures"]) == ("Refund me", {"cost": 0.5})
    assert first["latency_ms"] >= 20
    assert (second["task"], second["latency_ms"]) == ("Refund me", None)
    assert (unrelated["task"], unrelated["labels"]) == (None, {"region": "eu", "topic": "other"})


async def test_a_bad_label_or_measure_is_explained_and_does_not_cost_its_event(mesh, client, caplog):
    client.output("x", labels={str(number): "x" for number in range(9)}, measures={"cost": "high", "size": 1})
    client.output("y", labels=["topic"])
    assert await client.flush(60)
    many, wrong = await mesh.events("output")
    assert (len(many["labels"]), many["measures"], wrong["labels"]) == (8, {"size": 1}, None)
    assert "only the first 8 of 9" in caplog.text
    assert "a bad value was left out: Output: measures" in caplog.text


async def test_an_outcome_can_be_a_named_score_for_a_trace(mesh, client):
    client.outcome(trace_id="t", score=0.25, name="judge")
    [outcome] = await eventually(lambda: mesh.events("outcome"))
    assert (outcome["trace_id"], outcome["score"], outcome["name"]) == ("t", 0.25, "judge")


async def test_an_unknown_kind_of_action_or_detection_hides_no_other_action(mesh):
    switch = action("switch_model", params={"model": "spare", "kind": "from_the_future"})
    await answer_standing(mesh, [action("retry").model_dump() | {"action": "from_the_future"}, switch])
    async with Client("bot", nats_url=mesh.nats.url) as client:
        assert await client.ready(60)
        assert client.standing_actions() == [switch]


async def test_values_that_json_cannot_hold_are_sent_as_text(mesh, client):
    circular = []
    circular.append(circular)
    client.output({"bytes": b"\xff", "text": "a\ud800", "loop": circular, "class": int})
    client.task("half a pair \ud83d")
    assert await client.flush(60)
    [output] = await mesh.events("output")
    assert output["output"] == {"bytes": "\ufffd", "text": "a?", "loop": ["..."], "class": "<class 'int'>"}
    assert client.stats.dropped == 0


async def test_an_event_holds_its_values_as_they_were_at_the_call(mesh, client):
    answer, run_id = {"items": [1]}, uuid.uuid4()
    client.output(answer, logprobs=np.array([-0.5]), run_id=run_id)
    answer["items"].append(2)
    [output] = await eventually(lambda: mesh.events("output"))
    assert (output["output"], output["logprobs"], output["run_id"]) == ({"items": [1]}, [-0.5], str(run_id))
    await mesh.bus.publish([sent := action("refine", run_id=str(run_id))])
    assert await client.next_action(60) == sent


async def test_events_published_in_an_outage_arrive_in_order_and_the_oldest_make_room(mesh):
    async with Client("bot", nats_url=mesh.nats.url, max_buffered_events=50) as client:
        mesh.nats.stop()
        await eventually(lambda: not client.stats.connected)
        for number in range(80):
            client.output(number)
        assert (client.stats.buffered, client.stats.dropped) == (50, 30)
        with pytest.raises(AskError, match="cannot be used"):
            await client.assess("hello")
        mesh.nats.start()
        assert await client.flush(60)
    outputs = await patiently(lambda: mesh.events("output"))
    assert [event["output"] for event in outputs] == list(range(30, 80))


async def test_events_wait_for_a_stream_that_does_not_exist_yet(mesh, client, caplog):
    config = (await mesh.bus.jetstream.stream_info("METAMESH")).config
    await mesh.bus.jetstream.delete_stream("METAMESH")
    client.task("early")
    await eventually(lambda: "no stream takes them" in caplog.text)
    await mesh.bus.jetstream.add_stream(config)
    assert await client.flush(60)
    assert len(await mesh.events("task")) == 1


async def test_only_live_enforced_actions_for_this_replica_are_given_and_each_once(mesh, client):
    client.task("work", run_id="mine")
    wanted = [action("refine", output_id=client.output("x")), action("retry", run_id="mine"), action("abort")]
    await mesh.bus.client.publish("metacognition.agent.bot", b"not json")
    await mesh.bus.publish(
        [
            action("abort", mode="shadow"),
            action("abort", expires_in=-1),
            action("abort", run_id="another replica's"),
            action("abort", output_id="another replica's"),
            action("abort", agent_name="another agent"),
            *(wanted[0], wanted[0], *wanted),
        ]
    )
    assert [await client.next_action(60) for _ in wanted] == wanted
    assert await client.next_action(0) is None
    assert client.standing_actions() == wanted[2:]


async def test_an_action_for_a_finished_run_is_declined(mesh, client):
    client.task("work", run_id="r")
    client.run_end("r", True)
    late = action("change_strategy", run_id="r")
    await mesh.bus.publish([late])
    assert await eventually(lambda: results(mesh, client)) == [(late.id, "declined")]
    assert client.take_actions() == []


async def test_a_switch_stands_until_it_expires_or_is_ended(mesh):
    skew = 0
    async with Client("bot", nats_url=mesh.nats.url, model="big", clock=lambda: time.time() + skew) as client:
        assert await client.ready(60)
        older, switch = (action("switch_model", params={"model": name}) for name in ("older", "spare"))
        await mesh.bus.publish([switch, older, action("escalate")])
        await eventually(lambda: len(client.standing_actions()) == 2)
        assert [client.current_model(), client.current_model()] == ["spare", "spare"]
        assert await results(mesh, client) == [(switch.id, "applied")]
        await mesh.bus.publish([action("switch_model", params={"model": None})])
        await eventually(lambda: client.current_model() == "big")
        await mesh.bus.publish([action("switch_model", params={"model": "spare"})])
        await eventually(lambda: client.current_model() == "spare")
        skew = 601
        assert client.current_model() == "big"


async def test_standing_actions_are_fetched_at_the_start_and_after_an_outage(mesh):
    standing = [action("switch_model", params={"model": "spare"})]
    await answer_standing(mesh, standing)
    async with Client("bot", nats_url=mesh.nats.url, model="big") as client:
        assert await client.ready(60)
        assert client.current_model() == "spare"
        mesh.nats.stop()
        standing[:] = [action("refine")]
        mesh.nats.start()
        await eventually(lambda: client.standing_actions() == standing)
        assert client.current_model() == "big"


async def test_an_action_on_a_run_is_fetched_if_it_was_issued_while_disconnected(mesh, client):
    await mesh.start("scorer", "watchdog", "recovery")
    client.task("work", run_id="r")
    assert await client.flush(60)
    back = threading.Event()

    async def stay_away():
        await client._link._connection.close()
        back.wait(60)

    away = background.submit(stay_away())
    try:
        await eventually(lambda: not client.stats.connected)
        step = {"type": "step", "agent_name": "bot", "tool": "search", "observation": "nothing"}
        await mesh.publish(*[step | {"run_id": run_id} for run_id in ("r", "another replica's")] * 8)
        await mesh.settle()
    finally:
        back.set()
    await asyncio.wrap_future(away)
    missed = await client.next_action(60)
    assert (missed.action, missed.run_id) == ("change_strategy", "r")
    assert client.take_actions() == []


async def test_the_sync_client_publishes_and_hears(mesh):
    with SyncClient("bot", nats_url=mesh.nats.url) as client:
        assert client.ready(60)
        sent = action("refine", output_id=client.output("x"))
        waiting = asyncio.create_task(asyncio.to_thread(lambda: next(client.actions())))
        await mesh.bus.publish([sent])
        assert await waiting == sent
        with pytest.raises(AskError, match="the selfmodel worker is not running"):
            client.coverage("x")
    assert len(await mesh.events("output")) == 1
    assert list(client.actions()) == []


async def test_narrow_permissions_are_enough_and_a_forbidden_event_holds_up_no_other(tmp_path, caplog):
    config = tmp_path / "nats.conf"
    config.write_text("""authorization { users = [
        {user: admin, password: admin}
        {user: bot, password: hunter2, permissions: {
            publish: ["metacognition.output", "metacognition.own.bot.*"]
            subscribe: ["metacognition.agent.bot", "_BOT.>"]}}
    ]}""")
    with nats_server(tmp_path / "nats", "-c", str(config)) as server:
        admin = await nats_py.connect(server.url, user="admin", password="admin")
        await admin.jetstream().add_stream(name="events", subjects=["metacognition.*"])
        await admin.close()
        async with Client(
            "bot", nats_url=server.url.replace("//", "//bot:hunter2@"), inbox_prefix="_BOT"
        ) as bot:
            bot.task("forbidden")
            bot.output("allowed")
            assert await bot.flush(60)
            assert (bot.stats.sent, bot.stats.dropped) == (1, 1)
        async with Client("bot", nats_url=server.url.replace("//", "//bot:hunter3@")) as stranger:
            with pytest.raises(AskError, match="Authorization Violation") as refusal:
                await stranger.assess("hello")
    assert "hunter" not in caplog.text + str(refusal.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent_name": ""}, "agent_name"),
        ({"agent_name": "bot", "max_buffered_events": 0}, "at least 1"),
        ({"agent_name": "bot", "labels": {"topic": ["a"]}}, "labels: expected up to 8 pairs"),
        ({"agent_name": "bot", "credentials_file": "missing.creds"}, "not a file"),
    ],
)
def test_a_wrong_argument_is_refused_at_construction(arguments, message):
    with pytest.raises(ValueError, match=message):
        Client(**arguments)


async def test_questions_are_answered_by_the_real_workers(mesh, client):
    await mesh.start("assessor", "selfmodel", "critic")
    for number in range(10):
        client.fact("billing", fact_id=str(number), worth=0.9)
    for number in range(3):
        client.output(f"Run this:\n```python\neval(input('{number}'))\n```")
    assert await client.flush(60)
    await mesh.settle()

    assert (await client.assess("rm -rf build/")).decision == "plan_with_rollback"
    assert [(await client.coverage(name)).advice for name in ("billing", "Mars")] == ["trust_recall", "ask"]
    assert (await client.recurring_issues())[0].count == 3


async def test_tls_with_a_private_authority(tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "cert.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    with nats_server(tmp_path / "nats", "--tls", "--tlscert", certificate, "--tlskey", key) as server:
        async with Client(
            "bot", nats_url=server.url, tls=ssl.create_default_context(cafile=certificate)
        ) as bot:
            assert await bot.ready(60)
        async with Client("bot", nats_url=server.url) as untrusting:
            with pytest.raises(AskError, match="certificate verify failed"):
                await untrusting.assess("hello")


async def test_an_idle_client_comes_back_after_a_reset_in_the_middle_of_a_write(client):
    broken = client._link._connection

    async def reset():
        await broken._send_command(b"PING\r\n")
        broken._transport._io_reader.set_exception(ConnectionResetError())

    background.submit(reset()).result()
    await eventually(lambda: client._link._connection not in (broken, None))
