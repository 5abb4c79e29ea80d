import json

import pytest

from metamesh.confidence.calls import Caller, ModelError, connect
from metamesh.confidence.enriched import ScoringContext
from metamesh.confidence.ensemble import EnsembleProtocol
from metamesh.confidence.rating import LLMSelfRatingProtocol

pytestmark = pytest.mark.model

TASK = "What is the capital of France?"
EXAMPLES = (
    ('{"task": "What is 2 + 2?", "output": "4"}', '{"confidence": 0.9}'),
    ('{"task": "Who wrote Hamlet?", "output": "Dickens"}', '{"confidence": 0.1}'),
)


async def test_the_rater_reads_a_real_reply(coached):
    model = coached(*EXAMPLES)
    rater = LLMSelfRatingProtocol("small", base_url=model.url, timeout=500, retries=0, max_tokens=48)
    scored = await rater.enrich("Paris", ScoringContext(task=TASK))
    assert scored.confidence == json.loads(model.replies[0])["confidence"]


async def test_the_scorer_rates_with_a_real_model(coached, mesh):
    model = coached(*EXAMPLES)
    await mesh.start("scorer", **model.settings, model_calls={"timeout": 300, "max_tokens": 48})
    await mesh.publish({"type": "output", "agent_name": "a", "task": TASK, "output": "Paris"})
    await mesh.settle(timeout=400)
    (event,) = await mesh.events("confidence")
    assert event["protocol_name"] == "llm_self_rating"
    assert event["confidence"] == json.loads(model.replies[0])["confidence"]


async def test_a_real_reply_that_is_cut_off_is_an_error(real_model):
    caller = Caller(connect(real_model.name, real_model.url), timeout=300, retries=0, max_tokens=2)
    with pytest.raises(ModelError, match="cut off at 2 tokens"):
        await caller.complete("Answer briefly.", TASK)


async def test_real_reruns_agree_with_the_right_answer_more_than_with_a_wrong_one(real_model):
    caller = Caller(connect(real_model.name, real_model.url), timeout=300, retries=0, max_tokens=100)
    context = ScoringContext(task=TASK, rerun=lambda: caller.complete("Answer briefly.", TASK))
    ensemble = EnsembleProtocol(k=3, timeout=300)
    right, wrong = await ensemble.enrich("Paris", context), await ensemble.enrich("Madrid", context)
    assert right.metadata == wrong.metadata == {"sample_count": 3}
    assert right.confidence > wrong.confidence
