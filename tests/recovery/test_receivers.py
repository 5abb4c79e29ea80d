import base64
import json
import re
import time
from email.utils import formatdate
from pathlib import Path

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh.events.base import moment
from metamesh.questions.recovery import RESOLVE, IncidentRow
from metamesh.runtime.errors import StartError
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.paging import send_test_page
from metamesh_services.cli.replay import _isolated
from metamesh_services.recovery.formats import Message, request_for
from metamesh_services.recovery.posting import retry_after
from metamesh_services.recovery.receivers import Receiver
from metamesh_services.recovery.records import IncidentRecord
from metamesh_services.recovery.sender import AT_ONCE
from metamesh_services.recovery.settings import RecoverySettings
from tests.harness import eventually
from tests.recovery.services import ROUTING_KEY, PagerDuty, Slack

SECRET = "whsec_" + base64.b64encode(bytes(range(200, 232))).decode()


def as_the_docs_verify(secret, headers, body):
    page = "\n".join(path.read_text() for path in (Path(__file__).parents[2] / "docs").rglob("*.md"))
    exec(re.search(r"^from standardwebhooks.*?(?=```)", page, re.M | re.S)[0], names := {})
    return names["verified"](secret, body, dict(headers))


@pytest.fixture
def teams(new_pager):
    """Three receivers, each for the agents whose names start with its own."""
    servers = {name: new_pager() for name in ("default", "chat", "duty")}
    servers["chat"].judge, servers["duty"].judge = Slack(), PagerDuty()
    receivers = {
        "default": {"url": servers["default"].url, "secret": SECRET},
        "chat": {"url": servers["chat"].url, "format": "slack"},
        "duty": {"url": servers["duty"].url, "format": "pagerduty", "routing_key": ROUTING_KEY},
    }
    rules = [{"agent": f"{name}*", "receiver": name} for name in ("chat", "duty")]
    return *servers.values(), {"receivers": receivers, "rules": rules, "page_delay": 0}


async def test_each_team_gets_its_own_page_and_then_its_resolution(scene, teams):
    hook, chat, duty, settings = teams
    await scene.start(console_url="https://mesh.example", **settings)
    await scene.send(*(scene.detection("signal_lost", name) for name in ("a", "chat-1", "duty-1")))
    await scene.mesh.advance(1)
    assert [alert["source"] for alert in duty.judge.alerts.values()] == ["duty-1"]
    scene.watchdog.status.update({"a": "well", "chat-1": "well"})
    await scene.mesh.ask(RESOLVE, incident_id=(await scene.incidents(agent_name="duty-1"))[0].incident_id)
    await scene.mesh.advance(60)

    assert (duty.judge.alerts, len(duty.judge.resolved)) == ({}, 1)
    assert [post.splitlines()[:2] for post in chat.judge.posts] == [
        ["chat-1: signal_lost", "Confidence fell from 0.90 to 0.50."],
        ["Resolved: chat-1: signal_lost", "The signal is back to normal."],
    ]
    verified = [as_the_docs_verify(SECRET, *request) for request in hook.requests]
    assert [(page["type"], page["agent_name"]) for page in verified] == [
        ("incident.escalated", "a"),
        ("incident.resolved", "a"),
    ]
    assert len({headers["webhook-id"] for headers, _ in hook.requests}) == 2

    # The cooldown holds back the next page, but must not leave its incident unknown behind a resolution.
    await scene.detect("signal_lost", "duty-1", protocol_name="other")
    await scene.mesh.advance(600)
    assert duty.judge.alerts == {}
    await scene.mesh.advance(300)
    assert len(duty.judge.alerts) == 1


async def test_a_fleet_incident_reaches_the_owners_of_every_member_once(scene, teams):
    hook, chat, duty, settings = teams
    await scene.start(**settings | {"fleet_agents": 2, "fleet_window": 20, "page_delay": 10})
    names = ("chat-1", "chat-2", "duty-1")
    for name in names:
        await scene.detect("signal_lost", name, model="m")
        await scene.mesh.advance(1)
    scene.watchdog.status.update(dict.fromkeys(names, "well"))
    await scene.mesh.advance(90)
    assert [post.partition(":")[0] for post in chat.judge.posts] == ["Fleet", "Resolved"]
    assert [alert["source"] for alert in duty.judge.resolved] == ["m"]
    assert [page["type"] for page in hook.pages] == ["incident.escalated", "incident.resolved"]


async def test_a_fleet_page_tells_a_team_only_of_its_own_agents_and_links_to_what_it_may_read(scene, teams):
    hook, chat, duty, settings = teams
    await scene.start(
        **settings | {"fleet_agents": 3, "page_delay": 10, "console_url": "https://mesh.example"}
    )
    await scene.send(*(scene.detection("signal_lost", name, model="m") for name in ("chat-1", "duty-1", "a")))
    await scene.mesh.advance(30)
    for server, own, other in ((chat, "chat-1", "duty-1"), (duty, "duty-1", "chat-1")):
        ((_, body),) = server.requests
        (incident,) = await scene.incidents(agent_name=own)
        assert own in body.decode()
        assert other not in body.decode()
        assert incident.incident_id in body.decode()
    assert [sorted(page["agents"]) for page in hook.pages] == [["a", "chat-1", "duty-1"]]


@pytest.mark.parametrize("status", [403, 404])
async def test_a_revoked_slack_webhook_passes_its_page_to_the_default_at_once(scene, teams, status):
    hook, chat, _, settings = teams
    chat.statuses = [status] * 20
    await scene.start(**settings)
    await scene.detect("signal_lost", "chat-1")
    await scene.mesh.advance(1)
    assert (len(chat.requests), [page["agent_name"] for page in hook.pages]) == (1, ["chat-1"])


async def test_retry_after_holds_a_receiver_and_410_passes_its_pages_to_the_default(scene, teams):
    hook, chat, duty, settings = teams
    chat.statuses, duty.statuses, duty.retry_after = [410], [429], "100"
    await scene.start(**settings)
    for number in (1, 2):
        await scene.send(*(scene.detection("signal_lost", f"{team}-{number}") for team in ("chat", "duty")))
        await scene.mesh.advance(45)
    assert (len(chat.requests), len(duty.requests)) == (1, 1)
    assert [page["agent_name"] for page in hook.pages] == ["chat-1", "chat-2"]
    assert "Gave up on the receiver chat after 1 try: status 410" in await scene.trail("chat-2")
    await scene.mesh.advance(15)
    assert len(duty.judge.alerts) == 2


async def test_a_resolution_that_is_still_owed_outlasts_the_agents_later_incidents(scene, teams, monkeypatch):
    monkeypatch.setattr("metamesh_services.recovery.store.CLOSED_PER_AGENT", 1)
    _, _, duty, settings = teams
    await scene.start(**settings)
    await scene.detect("signal_lost", "duty-1")
    await scene.mesh.advance(1)
    duty.statuses, duty.retry_after = [429], "100"
    scene.watchdog.status["duty-1"] = "well"
    await scene.mesh.advance(30)
    await scene.detect("loop", "duty-1", run_id="r")
    await scene.mesh.advance(200)
    assert (duty.judge.alerts, len(duty.judge.resolved)) == ({}, 1)
    assert [each.kind for each in await scene.incidents(agent_name="duty-1")] == ["loop"]


async def test_a_receiver_that_hangs_holds_up_no_other(mesh, teams):
    _, chat, duty, settings = teams
    chat.open.clear()
    await mesh.start("recovery", recovery=settings | {"webhook_timeout": 170, "fleet_agents": 1000})
    lost = {"type": "detection", "kind": "signal_lost", "detector": "", "severity": 1, "summary": ""}
    await mesh.publish(*(lost | {"agent_name": f"chat-{n}"} for n in range(AT_ONCE + 1)))
    await eventually(lambda: chat.requests)
    await mesh.publish(lost | {"agent_name": "duty-1"})
    await eventually(lambda: duty.judge.alerts)
    assert chat.judge.posts == []
    chat.open.set()


async def test_a_test_page_needs_no_mesh_and_says_why_it_failed(teams, pager):
    _, chat, duty, settings = teams
    settings = RecoverySettings(**settings)
    await send_test_page(settings, "duty", resolve=True)
    assert (duty.judge.alerts, len(duty.judge.resolved)) == ({}, 1)
    chat.statuses = [404]
    with pytest.raises(StartError, match=r"chat did not take the test page: status 404\.$"):
        await send_test_page(settings, "chat", resolve=True)
    with pytest.raises(StartError, match="default, chat, duty"):
        await send_test_page(settings, "typo", resolve=True)

    await send_test_page(RecoverySettings(**pager.settings), "default", resolve=True)
    ((headers, body),) = pager.requests
    assert as_the_docs_verify("s3cret", headers, body)["kind"] == "test"


def test_a_replay_has_no_receiver(teams):
    assert _isolated(MeshSettings(recovery=teams[-1])).recovery.receiver_names == []


MARKUP = st.sampled_from(
    ["<!channel>", "<http://x.example|y>", "&amp;", "*", "`", "@here", "&" * 99, "\n", "é"]
)
TEXT = st.lists(MARKUP, min_size=1, max_size=20).map("".join)


@hypothesis.settings(max_examples=30)
@given(TEXT, TEXT, st.booleans())
def test_users_text_stays_text_in_slack_and_within_both_services_limits(name, summary, is_resolution):
    about = {"incident_id": "i", "kind": "loop", "state": "escalated", "labels": {name: summary}}
    incident = IncidentRow(
        agent_name=name, summary=summary, opened_at=moment(0), updated_at=moment(0), **about
    )
    message, slack = Message("m", incident, is_resolution, "https://mesh.example"), Slack()
    assert slack(*request_for(Receiver(format="slack", url="http://127.0.0.1"), message, 0)) == 200
    assert slack.markup == ["<https://mesh.example/#/incidents/i|Incident>"]
    assert name[:10] in slack.posts[0]
    duty = Receiver(format="pagerduty", url="http://127.0.0.1", routing_key=ROUTING_KEY)
    assert PagerDuty()(*request_for(duty, message, 0)) == 202


def test_retry_after_is_seconds_or_a_date_and_at_most_an_hour():
    now = int(time.time())
    headers = ["7", formatdate(now + 90, usegmt=True), "9" * 5000, formatdate(now - 5), "-1", "soon", "²", ""]
    assert [retry_after(header, now) for header in headers] == [7, 90, 3600, 0, 0, 0, 0, 0]


def test_a_page_that_the_release_was_still_trying_is_owed_to_the_default_receiver():
    stored = {"id": "i", "kind": "loop", "summary": "", "opened_at": 0, "updated_at": 0}
    record = IncidentRecord.model_validate_json(json.dumps(stored | {"page": "sending", "page_tries": 3}))
    assert [(name, each.owed, each.tries) for name, each in record.notifications.items()] == [
        ("default", "page", 3)
    ]
