"""`metamesh mcp`, driven by the official client over standard input and output."""

import os

from mcp import Client, StdioServerParameters

from metamesh.address import address_file
from tests.harness import METAMESH
from tests.releases import JUDGE, release


def server(environment):
    return Client(StdioServerParameters(command=METAMESH[0], args=[*METAMESH[1:], "mcp"], env=environment))


async def answer(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def test_with_no_mesh_two_tools_work_and_the_others_say_what_is_missing():
    async with server(dict(os.environ)) as client:
        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == {
            "memory_introspect",
            "assess_task",
            "score_output",
            "get_verdicts",
            "compare_versions",
        }
        assert all(tool.description and tool.annotations.read_only_hint for tool in tools)

        assert (await answer(client, "assess_task", text="DROP TABLE users;"))["plan"]
        for stated in ({"answer": "Oslo", "confidence": 0.9}, '{"answer": "Oslo", "confidence": 0.9}'):
            scored = await answer(client, "score_output", output=stated)
            assert (scored["confidence"], scored["protocol_name"]) == (0.9, "structured")
        disputed = await answer(client, "score_output", output="Oslo", samples=["Lima", "Rome", "Oslo"])
        assert disputed["protocol_name"] == "ensemble"
        assert 0 < disputed["confidence"] < 0.6
        for same in ('{"answer": "Oslo"}', '["Oslo", "Lima"]', "[]", "true", {"city": "Oslo"}):
            assert (await answer(client, "score_output", output=same, samples=[same] * 2))["confidence"] == 1
        assert (await answer(client, "score_output", output="Oslo"))["confidence"] is None

        assert "metamesh up" in await refusal(client, "memory_introspect", agent_name="a")
        assert "metamesh up" in await refusal(client, "get_verdicts", agent_name="a")
        assert "aspect" in await refusal(client, "memory_introspect", agent_name="a", aspect="moods")
        assert "the limit is 1,000,000" in await refusal(client, "assess_task", text="x" * 1_000_001)


async def test_it_finds_a_mesh_that_starts_later_and_asks_its_workers(mesh, tmp_path):
    data_dir = tmp_path / "data"
    async with server(dict(os.environ)) as client:
        assert "No mesh" in await refusal(client, "memory_introspect", agent_name="a")
        data_dir.mkdir(exist_ok=True)
        address_file(data_dir, "nats").write_text(mesh.nats.url)
        assert "selfmodel worker is not running" in await refusal(client, "memory_introspect", agent_name="a")
        assert (await answer(client, "assess_task", text="Tell me a joke"))["decision"] == "direct"

        own = {"assessor": {"escalate_below": 1}, "scorer": {"confidence_field": "sure"}}
        await mesh.start("selfmodel", "assessor", "scorer", **own)
        entities = ["auth"] * 10 + ["billing"] * 5 + ["zoning"]
        facts = [
            {"type": "fact", "entity": e, "fact_id": str(n), "worth": 0.9} for n, e in enumerate(entities)
        ]
        misses = [{"type": "recall", "topic": "taxes", "hit": False}] * 5
        await mesh.publish(*(event | {"agent_name": "a"} for event in facts + misses))
        await mesh.settle()

        whole = await answer(client, "memory_introspect", agent_name="a")
        coverage = {row["entity"]: row["coverage"] for row in whole["confidence_map"]}
        assert coverage == {"auth": "expert", "billing": "familiar", "zoning": "minimal"}
        assert {"trends", "knowledge_gaps", "strengths"} < set(whole)
        one = await answer(
            client, "memory_introspect", agent_name="a", aspect="coverage", entity="zoning", limit=1
        )
        assert [row["entity"] for row in one["confidence_map"]] == ["zoning"]
        gaps = await answer(client, "memory_introspect", agent_name="a", aspect="gaps")
        assert list(gaps) == ["knowledge_gaps"]
        assert gaps["knowledge_gaps"][0]["suggested_action"] == "ask_user"

        # Only the workers have these settings, so the answers are theirs.
        assert (await answer(client, "assess_task", text="Tell me a joke"))["escalated"]
        assert (await answer(client, "score_output", output={"sure": 0.7}))["confidence"] == 0.7


async def test_it_tells_a_bad_release_from_the_last_good_one(mesh):
    await mesh.start("scorer", "judge", "watchdog", judge=JUDGE)
    await release(mesh, "a", "v1")
    await release(mesh, "a", "v2", is_good=False)
    async with server(mesh.environment()) as client:
        found = await answer(client, "get_verdicts", agent_name="a")
        assert (found["question"]["verdict"], found["verdicts"][0]["interval"][1] < 0) == ("worse", True)
        assert [(each["agent_version"], each["against"]) for each in found["releases"]] == [("v2", "v1")]
        compared = await answer(client, "compare_versions", agent_name="a")
        assert (compared["candidate"], compared["verdict"]) == ("v2", "worse")
        assert "v9" in await refusal(client, "compare_versions", agent_name="a", candidate="v9")
        assert "no agent named 'b'" in await refusal(client, "get_verdicts", agent_name="b")
