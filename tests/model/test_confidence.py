import pytest

from metamesh.confidence.calls import Caller, connect
from metamesh.confidence.enriched import ScoringContext
from metamesh.confidence.ensemble import EnsembleProtocol
from metamesh.confidence.rating import LLMSelfRatingProtocol

pytestmark = pytest.mark.model

TASK = "What is the capital of France?"


def assert_the_model_replied(confidence, metadata):
    """This model may well reply with nonsense, which must give None; a failed call must not pass for that."""
    print(confidence, metadata)
    assert metadata["rating_prompt_hash"]
    if confidence is None:
        assert metadata["protocol_error"].startswith("the rater's reply is of no use")
    else:
        assert "protocol_error" not in metadata


async def test_the_rater_reads_a_real_reply_or_says_that_it_cannot(real_model):
    rater = LLMSelfRatingProtocol(real_model.name, base_url=real_model.url, timeout=500, retries=0)
    scored = await rater.enrich("Paris", ScoringContext(task=TASK))
    assert_the_model_replied(scored.confidence, scored.metadata)


async def test_the_scorer_rates_with_a_real_model(real_model, mesh):
    limits = {"timeout": 300, "max_tokens": 48}
    await mesh.start("scorer", model=real_model.name, model_url=real_model.url, model_calls=limits)
    await mesh.publish({"type": "output", "agent_name": "a", "task": TASK, "output": "Paris"})
    await mesh.settle(timeout=400)
    (event,) = await mesh.events("confidence")
    assert event["protocol_name"] == "llm_self_rating"
    assert_the_model_replied(event["confidence"], event["metadata"])


async def test_real_reruns_agree_with_the_right_answer_more_than_with_a_wrong_one(real_model):
    caller = Caller(connect(real_model.name, real_model.url), timeout=300, retries=0, max_tokens=12)
    context = ScoringContext(task=TASK, rerun=lambda: caller.complete("Answer briefly.", TASK))
    ensemble = EnsembleProtocol(k=3, timeout=300)
    right, wrong = await ensemble.enrich("Paris", context), await ensemble.enrich("Madrid", context)
    assert right.metadata == wrong.metadata == {"sample_count": 3}
    assert right.confidence > wrong.confidence
