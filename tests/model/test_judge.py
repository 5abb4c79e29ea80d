import json

import pytest

pytestmark = pytest.mark.model

EXAMPLES = (
    ('{"task": "What is 2 + 2?", "steps": [], "answer": "4"}', '{"grade": 10}'),
    ('{"task": "Who wrote Hamlet?", "steps": [], "answer": "Dickens"}', '{"grade": 0}'),
)


async def test_the_default_rubric_turns_a_real_reply_into_a_grade(coached, mesh):
    model = coached(*EXAMPLES)
    calls = {"timeout": 300, "max_tokens": 48}
    await mesh.start("judge", **model.settings, model_calls=calls, judge={"sample_rate": 1.0})
    task = "What is the capital of France?"
    await mesh.publish({"type": "output", "agent_name": "a", "task": task, "output": "Paris"})
    await mesh.settle(timeout=400)
    (outcome,) = await mesh.events("outcome")
    assert (outcome["name"], outcome["score"]) == ("judge", json.loads(model.replies[0])["grade"] / 10)
