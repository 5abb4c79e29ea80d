"""The routes, against workers that give set answers over a real bus."""

import pytest

from metamesh.events import Assessment, Critique
from metamesh.events.base import moment
from metamesh.events.mesh import Approach
from metamesh.questions import assessor, critic, history, recovery, watchdog
from metamesh.questions.base import FORGET, AskError, Done, Page
from metamesh.runtime.host import Host
from metamesh.runtime.worker import Answer, Worker

API = "/api/metacognition"
NAME = "gpt-4.1 *béta* /?&#"
VERDICT = {
    "decision": "direct",
    "confidence": 0.9,
    "task_types": [],
    "signals": {},
    "reason": "r",
    "escalated": False,
}


async def answering(mesh, *pairs):
    """Answer each question with a value or a function of the request. Returns what gets asked."""
    asked = []

    def answer(question, value):
        async def reply(request):
            asked.append((question.name, request.model_dump(exclude_defaults=True)))
            return value(request) if callable(value) else value

        return Answer(question, reply)

    class Scripted(Worker):
        name = "scripted"

        def answers(self):
            return [answer(*pair) for pair in pairs]

    await mesh.adopt(Host(mesh.settings(), lambda connections: [Scripted(connections)]))
    return asked


def assessment(second, **fields):
    return Assessment(agent_name="a", id=f"a{second}", timestamp=moment(second), **VERDICT, **fields)


def critique(second):
    return Critique(agent_name="a", id=f"c{second}", timestamp=moment(second), output_id="o", issues=[])


def paging(events):
    return lambda request: history.newest_first(events, request.limit, request.cursor)


async def test_a_list_passes_its_filters_on_and_answers_items(mesh, serve):
    row = watchdog.AgentRow(agent_name=NAME, protocol_name="structured", events=3, state="healthy")
    asked = await answering(
        mesh,
        (watchdog.AGENTS, watchdog.Agents(agents=[row], next="n", total=7)),
        (recovery.INCIDENTS, Page(items=[])),
    )
    client = await serve()
    filters = {"agent_name": NAME, "search": "é", "order": "worst", "limit": 1, "cursor": "c"}
    agents = await client.get(f"{API}/agents", params=filters)
    assert agents.json() == {"items": [row.model_dump() | {"incident": None}], "next": "n", "total": 7}
    assert (await client.get(f"{API}/incidents?unresolved=true")).json() == {"items": [], "next": None}
    assert asked == [("agents", filters), ("incidents", {"unresolved": True})]


@pytest.mark.parametrize("task_bytes", [1, 300_000])
async def test_history_pages_through_both_workers_without_gap_or_repeat(mesh, serve, task_bytes):
    assessments = [assessment(second, task="x" * task_bytes) for second in (1, 2, 5, 6, 7, 8, 9)]
    critiques = [critique(second) for second in (3, 4, 5, 10)]
    await answering(mesh, (assessor.ASSESSMENTS, paging(assessments)), (critic.CRITIQUES, paging(critiques)))
    client, seen, params = await serve(), [], {"limit": 5}
    while params.get("cursor", "first"):
        page = (await client.get(f"{API}/history", params=params)).json()
        seen += [item["id"] for item in page["items"]]
        params["cursor"] = page["next"]
    assert seen == ["c10", "a9", "a8", "a7", "a6", "c5", "a5", "c4", "c3", "a2", "a1"]


async def test_a_route_names_the_worker_that_is_down_and_the_others_go_on(mesh, serve):
    await answering(
        mesh, (assessor.DECISIONS, assessor.Decisions(decisions={"direct": 2}, total_escalations=1))
    )
    client = await serve()
    for route, worker in [
        ("agents", "watchdog"),
        ("agent", "watchdog"),
        ("calibration", "scorer"),
        ("incidents", "recovery"),
        ("actions", "recovery"),
        ("controls", "recovery"),
        ("history", "assessor"),
        ("self-model", "selfmodel"),
        ("knowing-agents", "selfmodel"),
    ]:
        answer = await client.get(f"{API}/{route}?agent_name=a")
        assert answer.status_code == 503
        assert answer.json() == {
            "error": {"code": "unavailable", "message": f"the {worker} worker is not running"}
        }
    assert (await client.get(f"{API}/summary")).json() == {
        "decisions": {"direct": 2},
        "total_escalations": 1,
        "recent_critiques": [],
        "unavailable": ["the critic worker is not running"],
    }


async def test_each_control_reaches_the_workers_that_own_its_state(mesh, serve):
    questions = [recovery.SILENCE, recovery.RESOLVE, recovery.PAUSE, recovery.RESUME, recovery.ACCEPTED]
    questions += [watchdog.ACCEPT, *FORGET.values()]
    asked = await answering(
        mesh,
        (assessor.ASSESS, Approach(**VERDICT)),
        *((question, Done(message="ok")) for question in questions),
    )
    client, agent = await serve(), {"agent_name": NAME}
    for route, body, reached in [
        ("pause", None, ["pause"]),
        ("resume", None, ["resume"]),
        ("silence", agent | {"seconds": 60}, ["silence"]),
        ("resolve", {"incident_id": "i"}, ["resolve"]),
        ("accept", agent, ["accept", recovery.ACCEPTED.name]),
        ("forget", agent, [question.name for question in FORGET.values()]),
    ]:
        assert (await client.post(f"{API}/{route}", json=body)).status_code == 200
        assert dict(asked) == dict.fromkeys(reached, body or {})
        asked.clear()
    for stated, seconds in [({"for": "2h"}, 7200), ({"duration": 5}, 5), ({"seconds": "0"}, 0), ({}, 1800)]:
        await client.post(f"{API}/silence", json=agent | stated)
        assert asked.pop() == ("silence", agent | {"seconds": seconds})
    as_curl_sends_it = {"content-type": "application/x-www-form-urlencoded"}
    verdict = await client.post(f"{API}/test", content='{"message": "hi"}', headers=as_curl_sends_it)
    assert (verdict.json()["decision"], asked) == ("direct", [("assess", {"text": "hi"})])


async def test_errors_are_json_that_names_the_cause(mesh, serve):
    def unknown(request):
        raise AskError("not_found", "there is no such agent")

    await answering(mesh, (watchdog.AGENT, unknown))
    client = await serve()
    for method, route, body, status, cause in [
        ("GET", "agent?agent_name=x", None, 404, "no such agent"),
        ("GET", "self-model", None, 422, "agent_name: Field required"),
        ("GET", "history?limit=0", None, 422, "limit"),
        ("GET", "nothing", None, 404, "no route GET /api/metacognition/nothing"),
        ("GET", "pause", None, 405, "takes POST, not GET"),
        ("POST", "test", b"{", 422, "not JSON"),
        ("POST", "test", b"", 422, "must be a JSON object"),
        ("POST", "test", b'{"message": "\\ud800"}', 422, "message"),
        ("POST", "test", b"[" * 100_000, 400, "body"),
        ("POST", "test", b'{"message": "%b"}' % (b"x" * 2**21), 400, "the limit is"),
        ("POST", "silence", b'{"agent_name": "a", "seconds": NaN}', 422, "seconds"),
        ("POST", "silence", b'{"agent_name": "a", "for": "soon"}', 422, "for: "),
        ("POST", "silence", b'{"agent_name": "a", "for": "%b"}' % (b"0" * 10**6), 422, "for: "),
        ("POST", "resolve", b'{"incident_id": "\\ud800"}', 422, "surrogate"),
        ("POST", "forget", b'{"agent_name": "a"}', 503, "the scorer worker is not running"),
    ]:
        answer = await client.request(method, f"{API}/{route}", content=body)
        assert (route, answer.status_code) == (route, status)
        assert cause in answer.json()["error"]["message"]
