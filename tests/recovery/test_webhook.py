import base64
import hashlib
import hmac

from metamesh.questions.recovery import INCIDENTS
from tests.harness import eventually


async def test_a_page_is_signed_and_retried_across_a_restart_until_it_is_taken(scene, pager):
    pager.statuses = [500, 429]
    await scene.start(**pager.settings)
    await scene.detect("signal_lost")
    await scene.mesh.advance(31)
    await scene.restart(console_url="https://mesh.example/", **pager.settings)
    await scene.mesh.advance(120)
    link = "/#/incidents/" + pager.pages[0]["incident_id"]
    assert [page["link"] for page in pager.pages[::2]] == [link, f"https://mesh.example{link}"]
    assert len(pager.requests) == 3
    for headers, body in pager.requests:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        digest = hmac.new(b"s3cret", signed, hashlib.sha256).digest()
        assert headers["webhook-signature"] == "v1," + base64.b64encode(digest).decode()
        assert headers["webhook-id"] == pager.pages[0]["incident_id"] + "-page-1"
    trail = await scene.trail()
    assert "status 500" in trail
    assert trail.endswith("Paged a person through the webhook.")


async def test_a_webhook_that_never_answers_is_given_up_on_without_naming_its_url(scene, pager):
    pager.open.clear()
    await scene.start(webhook_tries=2, webhook_timeout=0.05, **pager.settings)
    await scene.detect("signal_lost")
    await scene.mesh.advance(120)
    assert "Gave up on the webhook after 2 tries: no answer in time" in await scene.trail()
    assert "hush" not in (await scene.incidents())[0].model_dump_json()


async def test_many_stuck_runs_of_one_agent_page_once_and_single_outputs_never(scene, pager):
    await scene.start(wait=30, **pager.settings)
    await scene.send(
        *(scene.detection("stall", run_id=str(n)) for n in range(10)),
        scene.detection("capability_boundary", output_id="o"),
    )
    await scene.mesh.advance(90)
    assert (await scene.actions()).count("escalate") == 11
    assert [page["kind"] for page in pager.pages] == ["stall"]


async def test_a_slow_webhook_holds_up_no_action_and_three_replicas_page_once(mesh, pager):
    pager.open.clear()
    for _ in range(3):
        await mesh.start("recovery", recovery={"page_delay": 0, "webhook_timeout": 100} | pager.settings)
    detection = {
        "type": "detection",
        "id": "d",
        "agent_name": "a",
        "detector": "",
        "severity": 1,
        "summary": "",
    }
    await mesh.publish(*[detection | {"kind": "signal_lost"}] * 3)
    await eventually(lambda: pager.requests)
    await mesh.publish(detection | {"id": "e", "kind": "critique", "output_id": "o"})

    async def acted_twice():
        return len(await mesh.events("action")) == 2

    await eventually(acted_twice)
    pager.open.set()
    await mesh.settle()
    assert len(pager.requests) == 1
    assert "Paged" in (await mesh.ask(INCIDENTS)).items[0].timeline[-1].summary
