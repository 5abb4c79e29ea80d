"""Sessions on the client's events, and a switch that moves a share of them."""

import asyncio
import uuid

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh import Client, in_session
from metamesh.agent.errors import error_name
from metamesh.agent.shares import moves
from tests.harness import eventually
from tests.library.actions import action, results, stand

KEYS = [f"chat-{number}" for number in range(2000)]


def switch(**params):
    return action("switch_model", params={"model": "spare", **params})


@pytest.fixture
async def client(mesh):
    async with Client("bot", nats_url=mesh.nats.url, model="primary") as client:
        assert await client.ready(60)
        yield client


async def outputs(mesh, client, *fields):
    assert await client.flush(60)
    return [tuple(event.get(name) for name in fields) for event in await mesh.events("output")]


@given(st.text(), st.floats(0, 1), st.floats(0, 1))
def test_a_larger_share_only_adds_conversations_whichever_action_brings_it(key, one, other):
    smaller, larger = sorted([one, other])
    assert moves(switch(share=smaller), key) <= moves(switch(share=larger), key)


@pytest.mark.parametrize(("share", "moved"), [(0, 0), (0.1, 0.1), (0.9, 0.9), (1, 1), (7, 1), (None, 1)])
def test_a_share_moves_that_part_of_the_conversations(share, moved):
    standing = switch(share=share)
    tolerance = 0.025 if 0 < moved < 1 else 0
    assert sum(moves(standing, key) for key in KEYS) / len(KEYS) == pytest.approx(moved, abs=tolerance)


def test_the_hash_is_the_one_that_the_docs_give_for_other_languages():
    # printf 'bot\nchat-1' | sha256sum
    place = 0x7F6DB9B6 / 2**32
    assert [moves(switch(share=place + step), "chat-1") for step in (0, 1e-9)] == [False, True]


async def test_events_take_their_session_from_themselves_their_block_or_their_task(mesh, client):
    user = uuid.uuid4()
    client.task("Hi", run_id="r", session_id=0, user_id=user)
    client.output("of the run", run_id="r")
    with in_session("outer", user_id="ann"), in_session("inner"):
        client.output("of the block")
        client.outcome(client.output("its own", user_id="bob"), correct=True)
    client.output("none")
    assert await outputs(mesh, client, "session_id", "user_id") == [
        ("0", str(user)),
        ("inner", "ann"),
        ("inner", "bob"),
        (None, None),
    ]
    assert (await mesh.events("outcome"))[0].get("session_id") is None


async def test_a_client_made_within_a_session_does_not_keep_it(mesh):
    with in_session("first", user_id="ann"):
        client = Client("bot", nats_url=mesh.nats.url)
    async with client:
        assert await client.ready(60)
        client.run_end("r", True)
        await mesh.bus.publish([action("refine", run_id="r")])
        [declined] = await eventually(lambda: mesh.events("action_result"))
    assert (declined.get("session_id"), declined.get("user_id")) == (None, None)


async def test_a_session_decides_the_model_else_the_user_else_the_run(mesh, client):
    await stand(mesh, client, half := switch(share=0.5))
    moved, stays = (next(key for key in KEYS if moves(half, key) is wanted) for wanted in (True, False))
    assert client.current_model(session_id=moved, user_id=stays, run_id=stays) == "spare"
    assert client.current_model(user_id=stays, run_id=moved) == "primary"
    assert client.current_model(run_id=moved) == "spare"
    with in_session(stays):
        assert client.current_model(run_id=moved) == "primary"
    assert {client.current_model() for _ in range(100)} == {"primary", "spare"}
    assert await results(mesh, client) == [(half.id, "applied")]


async def test_each_output_names_the_model_that_its_own_work_was_given(mesh, client):
    await stand(mesh, client, switch(share=0.5))

    async def without_ids():
        model = client.current_model()
        await asyncio.sleep(0)
        client.output(model)

    await asyncio.gather(*(without_ids() for _ in range(40)))
    given = {key: client.current_model(session_id=key) for key in KEYS[:40]}
    await stand(mesh, client, switch(share=1))
    assert client.current_model() == "spare"
    for key, model in given.items():
        client.output(model, session_id=key)
    named = await outputs(mesh, client, "output", "model")
    assert set(named[:40]) == set(named[40:]) == {("primary", "primary"), ("spare", "spare")}


async def test_a_switch_from_another_model_is_not_followed_or_reported(mesh, client):
    await stand(mesh, client, switch(from_model="staging"))
    assert (client.current_model(), await results(mesh, client)) == ("primary", [])
    await stand(mesh, client, switch(from_model="primary"))
    assert client.current_model() == "spare"


def test_an_error_is_named_by_the_status_behind_it_and_never_by_its_message():
    refused = httpx.HTTPStatusError("my secret", request=None, response=httpx.Response(429))
    wrapped, circular = RuntimeError("my secret"), KeyError("my secret")
    wrapped.__cause__, circular.__cause__ = ExceptionGroup("all failed", [OSError(), refused]), circular
    assert [error_name(error) for error in (refused, wrapped, circular)] == ["429", "429", "KeyError"]
