import json

import pytest
from pydantic import BaseModel, ValidationError
from pydantic_ai import Agent, ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as CannedModel

from metamesh import (
    Client,
    EnrichedAgent,
    EnrichedOutput,
    EnsembleProtocol,
    LogprobProtocol,
    MetacognitionConfig,
    MetacognitionHook,
    SubAgentTool,
    run_enriched,
)


class Answer(BaseModel):
    text: str
    self_confidence: float
    uncertain_about: list[str] = []


def stating(*confidences):
    values = iter(enumerate(confidences))

    async def agent(task):
        number, confidence = next(values)
        return {"answer": number, "self_confidence": confidence}

    return agent


async def test_a_callable_gets_its_arguments_and_its_output_is_unchanged():
    output = Answer(text="4", self_confidence=0.7, uncertain_about=["carrying"])

    async def agent(task, *, agent):
        assert (task, agent) == ("2 + 2", "a keyword of its own")
        return output

    enriched = await run_enriched(agent, "2 + 2", agent="a keyword of its own")
    assert isinstance(enriched, EnrichedOutput)
    assert enriched.output is output
    assert (enriched.confidence, enriched.uncertainty_targets) == (0.7, ["carrying"])
    assert "messages" not in json.loads(enriched.model_dump_json())


async def test_a_pydantic_ai_agent_is_enriched_and_its_plain_run_is_left_alone():
    agent = Agent(CannedModel(custom_output_args={"text": "4", "self_confidence": 0.6}), output_type=Answer)
    assert (await run_enriched(agent, "2 + 2")).confidence == 0.6
    plain = await agent.run("2 + 2")
    assert not any(message.metadata for message in plain.all_messages())


async def test_a_models_logprobs_reach_the_protocol():
    details = {"logprobs": [{"token": "4", "logprob": -0.5}]}
    agent = Agent(FunctionModel(lambda *_: ModelResponse([TextPart("4")], provider_details=details)))
    enriched = await run_enriched(agent, "2 + 2", protocol=LogprobProtocol())
    assert enriched.confidence == pytest.approx(0.6065, abs=1e-4)


async def test_the_protocol_is_set_once_and_a_call_can_override_it():
    seen = []
    agent = EnrichedAgent(stating(*[0.4] * 4), protocol=LogprobProtocol(), hooks=[seen.append])
    assert await agent.run("plain") == {"answer": 0, "self_confidence": 0.4}
    await agent.run_enriched("once")
    await agent.run_enriched("per call", protocol=EnsembleProtocol(k=2))
    assert [(each.protocol_name, each.confidence) for each in seen] == [("logprob", None), ("ensemble", 0)]


async def test_a_broken_protocol_or_hook_costs_no_output_but_the_agents_own_error_is_raised(caplog):
    class Broken:
        name = "broken"

        async def enrich(self, output, context):
            raise RuntimeError("no")

    enriched = await run_enriched(stating(0.9), "task", protocol=Broken(), hooks=[lambda _: 1 / 0])
    assert (enriched.output["answer"], enriched.confidence) == (0, None)
    assert "protocol_error" in enriched.metadata
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(TypeError, match="missing 1 required"):
        await run_enriched(stating(0.9))


async def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="async callable"):
        await run_enriched("an agent's name", "task")
    with pytest.raises(TypeError, match="must be an instance"):
        EnrichedAgent(stating(), protocol=LogprobProtocol)


async def test_the_config_is_frozen_and_checked_and_sets_the_floor():
    config = MetacognitionConfig()
    assert dict(config) == {"redecompose_threshold": 0.5, "max_redecompositions": 2, "confidence_floor": 0.3}
    with pytest.raises(ValidationError, match="frozen"):
        config.confidence_floor = 0
    with pytest.raises(ValidationError, match="redecompose_threshold"):
        MetacognitionConfig(redecompose_threshold=2)
    enriched = await run_enriched(stating(0.5), "task", config=MetacognitionConfig(confidence_floor=0.6))
    assert enriched.metadata["below_confidence_floor"]


async def test_the_hook_publishes_one_confidence_for_each_result_null_included(mesh):
    async with Client("bot", nats_url=mesh.nats.url) as client:
        agent = EnrichedAgent(stating(0.8, None), hooks=[MetacognitionHook(client)])
        runs = [await agent.run_enriched("task") for _ in range(2)]
        assert await client.flush(60)
    events = [(e["output_id"], e["confidence"], e["protocol_name"]) for e in await mesh.events("confidence")]
    assert events == [(runs[0].output_id, 0.8, "structured"), (runs[1].output_id, None, "structured")]


async def test_a_sub_agents_result_has_the_last_iterations_enrichment_only_if_asked():
    refining = SubAgentTool(stating(0.5, 0.7, 0.6), use_enriched=True, evaluator=lambda _: False)
    result = await refining("task")
    assert (result.output["answer"], result.confidence, result.iterations) == (2, 0.6, 3)
    result = await SubAgentTool(stating(0.5))("task")
    assert (result.output["answer"], result.confidence, result.exit_reason) == (0, None, None)


async def test_a_sub_agent_can_refine_until_it_is_confident():
    result = await SubAgentTool(stating(0.5, 0.9), use_enriched=True, confidence_threshold=0.85)("task")
    assert (result.confidence, result.exit_reason) == (0.9, "confident")
