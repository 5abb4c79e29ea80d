import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

from metamesh.runtime.settings import Limits
from metamesh_services.gateway.body import inflate
from metamesh_services.gateway.rows.events import read_events
from tests.harness import eventually

EVENTS = "/api/metacognition/events"


def task(text="t", **fields):
    return {"type": "task", "agent_name": "gpt-4.1 *béta*", "text": text, **fields}


def lines(*rows):
    return b"\n".join(row if isinstance(row, bytes) else json.dumps(row).encode() for row in rows)


def read(body, most=100):
    return read_events(body, Limits(event_bytes=2000, depth=10), most)


async def test_an_object_an_array_and_json_lines_are_stored_by_the_time_of_the_answer(mesh, serve):
    client = await serve()
    answers = [
        await client.post(EVENTS, content=json.dumps(task("1", unknown=1), indent=2)),
        await client.post(EVENTS, json=[task("2"), task("3")]),
        await client.post(
            EVENTS,
            content=gzip.compress(lines(task("4"), b"", task("5"))),
            headers={"content-encoding": "gzip"},
        ),
    ]
    assert [(a.status_code, a.json()["accepted"]) for a in answers] == [(202, 1), (202, 2), (202, 2)]
    assert await mesh.events("task") == [task("1", unknown=1), task("2"), task("3"), task("4"), task("5")]
    assert 'metamesh_events_total{type="task",worker="gateway"}' in (await client.get("/metrics")).text


@pytest.mark.parametrize("indent", [None, 2])
def test_objects_may_follow_each_other_as_curl_d_and_jq_leave_them(indent):
    rows = [task("}{ é"), {"type": "task"}, task("3")]
    body = ("\n" if indent else "").join(json.dumps(row, indent=indent) for row in rows).encode()
    batch = read(body)
    assert [json.loads(message.body) for message in batch.messages] == [rows[0], rows[2]]
    assert [refused.row for refused in batch.refused] == [2]
    with pytest.raises(HTTPException, match="events_per_request"):
        read(body, most=2)


async def test_a_bad_row_costs_only_itself_and_a_retry_with_ids_stores_nothing_twice(mesh, serve):
    client = await serve()
    forged = {"type": "action", "agent_name": "a", "action": "abort", "detection_id": "d", "reason": "r"}
    body = lines(task(id="1"), b"{oops", forged | {"expires_at": 0}, task(id="2"))
    for _ in range(2):
        answer = await client.post(EVENTS, content=body)
    assert (answer.status_code, answer.json()["accepted"]) == (422, 2)
    assert [row["row"] for row in answer.json()["refused"]] == [2, 3]
    assert answer.json()["error"]["message"].startswith("row 2: not JSON")
    assert [event["id"] for event in await mesh.events("task")] == ["1", "2"]
    assert await mesh.events("action") == []


async def test_each_size_limit_is_refused_by_name(mesh, serve):
    client = await serve(limits={"request_bytes": 50_000, "event_bytes": 2000})

    async def in_chunks():
        for _ in range(6):
            yield b" " * 10_000

    bomb = {"content": gzip.compress(b" " * 10_000_000), "headers": {"content-encoding": "gzip"}}
    for request, cause in [
        ({"content": b" " * 50_001}, "limits.request_bytes"),
        ({"content": in_chunks()}, "limits.request_bytes"),
        (bomb, "once inflated"),
        ({"json": task("x" * 2000)}, "the limit is 2,000"),
    ]:
        answer = await client.post(EVENTS, **request)
        assert answer.status_code == 413
        assert cause in answer.json()["error"]["message"]
    assert (await client.post(EVENTS, content=b"x", headers={"content-encoding": "br"})).status_code == 415
    assert await mesh.events("task") == []


async def test_nothing_is_acknowledged_when_jetstream_does_not_store_it(mesh, serve):
    client = await serve()
    await mesh.bus.jetstream.delete_stream("METAMESH")
    answer = await client.post(EVENTS, json=task())
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
    assert "NATS" in answer.json()["error"]["message"]

    async def stored():
        return (await client.post(EVENTS, json=task())).status_code == 202

    await eventually(stored)
    assert await mesh.events("task") == [task()]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b'{"type":"task","agent_name":"\xff","text":""}', "not UTF-8"),
        (b'{"type":"task","agent_name":"\\ud800","text":""}', "not JSON"),
        (b'{"type":"confidence","agent_name":"a","confidence":NaN}', "confidence"),
        (b'{"type":"output","agent_name":"a","output":' + b"[" * 10_000 + b"]" * 10_000 + b"}", "deeper"),
        (b'{"type":"output","agent_name":"a","output":' + b"[" * 10 + b"]" * 10 + b"}", "deeper"),
        (b'{"agent_name":"a"}', "type is missing"),
        (b'{"type":"task","agent_name":"a"}', "text: Field required"),
        (b"7", "expected a JSON object"),
    ],
    ids=range(8),
)
def test_a_refused_row_names_its_line_and_cause(row, reason):
    batch = read(lines(task(), row, task()))
    assert (len(batch.messages), [refused.row for refused in batch.refused]) == (2, [2])
    assert reason in batch.refused[0].reason


@pytest.mark.parametrize(
    ("body", "status"),
    [(b" ", 400), (b'[{"type":', 400), (b'{\n"type": 1,\n}', 400), (b"{}\n" * 4, 413), (b"[1,2,3,4]", 413)],
)
def test_a_body_that_has_no_rows_or_too_many_is_refused_whole(body, status):
    with pytest.raises(HTTPException) as refused:
        read(body, most=3)
    assert refused.value.status_code == status


@given(st.lists(st.text(max_size=20), min_size=1, max_size=5), st.sampled_from(["\n", "\r\n"]))
def test_json_lines_and_an_array_give_the_same_messages(texts, newline):
    rows = [json.dumps(task(text), ensure_ascii=False) for text in texts]
    messages = read(("\ufeff" + newline.join(rows) + newline).encode()).messages
    assert messages == read(f"[{','.join(rows)}]".encode()).messages
    assert [json.loads(message.body)["text"] for message in messages] == texts


def test_every_gzip_member_is_read_and_a_cut_one_is_refused():
    packed = gzip.compress(b"one") + gzip.compress(b"two")
    assert inflate(packed, 6) == b"onetwo"
    for body, limit, cause in [
        (packed, 5, "over the limit"),
        (packed[:-3], 6, "cut short"),
        (b"xx", 6, "not"),
    ]:
        with pytest.raises(HTTPException, match=cause):
            inflate(body, limit)
