"""Which protocol scores an output, and the settings that steer it."""

import asyncio

import pytest
from pydantic import ValidationError

from metamesh.confidence.enriched import EnrichedOutput
from metamesh.confidence.rating import LLMSelfRatingProtocol
from metamesh.events import Output
from metamesh.runtime.errors import StartError
from metamesh_services.scorer.scoring import Protocols
from metamesh_services.scorer.settings import ScorerSettings


async def rate(instructions, prompt):
    return "Confidence: 0.25"


class Length:
    name = "length"

    async def enrich(self, output, context):
        if output == "hang":
            await asyncio.Event().wait()
        return EnrichedOutput(output=output, confidence=int(output) / 10, metadata={"seen": output})


def halfway(answers):
    return 0.5


async def score(rater=None, settings=None, store_text=True, **fields):
    protocols = Protocols(ScorerSettings(**settings or {}), rater, 0.05, store_text)
    return await protocols.score(Output(agent_name="a", **fields))


@pytest.mark.parametrize(
    ("fields", "protocol", "confidence"),
    [
        ({"output": "x\nConfidence: 0.9", "samples": ["y"], "logprobs": [0]}, "ensemble", 0),
        ({"output": "x\nConfidence: 0.9", "samples": [], "logprobs": [0]}, "structured", 0.9),
        ({"output": {"confidence": 999999}, "logprobs": [0]}, "structured", None),
        ({"output": "sales rose 40%", "logprobs": [0]}, "logprob", 1),
        ({"output": None}, "llm_self_rating", 0.25),
        ({"output": {"confidence": 0.9}, "protocol": "llm_self_rating"}, "llm_self_rating", 0.25),
        ({"output": {"confidence": 0.9}, "protocol": "logprob"}, "logprob", None),
        ({"output": {"confidence": 0.9}, "protocol": "astrology"}, "none", None),
    ],
)
async def test_the_protocol_is_chosen_in_the_contracts_order(fields, protocol, confidence):
    scored = await score(LLMSelfRatingProtocol(rate), **fields)
    assert (scored.protocol, scored.score.confidence) == (protocol, confidence)
    assert ("protocol_error" in scored.score.metadata) == (confidence is None)


async def test_a_stated_boundary_counts_under_any_protocol():
    output = {"answer": 1, "outside_my_capability": True}
    for fields in ({"logprobs": [0]}, {"samples": [output]}, {}):
        scored = await score(LLMSelfRatingProtocol(rate), output=output, **fields)
        assert scored.score.confidence is not None
        assert scored.score.capability_boundary


async def test_asking_for_the_rater_without_a_model_names_the_setting():
    scored = await score(output="x", protocol="llm_self_rating")
    assert "METAMESH_MODEL" in scored.score.metadata["protocol_error"]


async def test_an_operators_own_protocol_and_agreement_are_loaded_and_contained():
    settings = {"protocols": [f"{__name__}:Length"], "agreement": f"{__name__}:halfway"}
    assert (await score(settings=settings, output="x", samples=["y"])).score.confidence == 0.5
    own = {"settings": settings, "protocol": "length"}
    assert (await score(**own, output="7")).score[:2] == (0.7, {"seen": "7"})
    assert "ValueError" in (await score(**own, output="secret")).score.metadata["protocol_error"]
    assert "secret" not in repr(await score(**own, output="secret", store_text=False))
    assert "no score in" in (await score(**own, output="hang")).score.metadata["protocol_error"]


@pytest.mark.parametrize(
    "settings", [{"protocols": ["no.such:Thing"]}, {"protocols": ["math:pi"]}, {"agreement": "exakt"}]
)
def test_a_setting_that_cannot_be_loaded_stops_the_start(settings):
    with pytest.raises(StartError, match=f"scorer.{next(iter(settings))}"):
        Protocols(ScorerSettings(**settings), None, 1)


def test_gate_thresholds_go_by_name_then_pattern_then_the_fleets():
    agents = {"b*": {"gather_below": 0.8}, "b[1]": {"gather_below": 0.9}}
    gate = ScorerSettings(gate={"uncertain_below": 0.1, "agents": agents}).gate
    assert [gate.for_agent(name).gather_below for name in ("a", "b", "b[1]")] == [0.6, 0.8, 0.9]
    assert gate.for_agent("b").uncertain_below == 0.1
    with pytest.raises(ValidationError, match=r"for 'b\*'"):
        ScorerSettings(gate={"agents": {"b*": {"uncertain_below": 0.7}}})
