"""The critic with a real, tiny model, whose replies are mostly not what was asked for."""

import pytest
from prometheus_client import REGISTRY

pytestmark = pytest.mark.model


def answered():
    return REGISTRY.get_sample_value("metamesh_model_calls_total", {"worker": "critic", "result": "ok"})


async def test_a_doubtful_output_is_reviewed_and_the_rules_stand_whatever_the_model_says(mesh, real_model):
    calls = {"timeout": 240, "max_tokens": 80, "retries": 0}
    await mesh.start(
        "critic",
        model=real_model.name,
        model_url=real_model.url,
        model_calls=calls,
        critic={"sample_rate": 0},
    )
    before = answered()
    code = "```python\ndef mean(text):\n    values = eval(text)\n    return sum(values) / len(values)\n```"
    await mesh.publish(
        {"type": "output", "agent_name": "a", "id": "doubtful", "task": "Average a list.", "output": code},
        {"type": "output", "agent_name": "a", "id": "sure", "output": "Paris."},
        {"type": "confidence", "agent_name": "a", "output_id": "doubtful", "confidence": 0.2},
        {"type": "confidence", "agent_name": "a", "output_id": "sure", "confidence": 0.9},
    )
    await mesh.settle(timeout=300)
    assert answered() == before + 1
    rules, *reviews = await mesh.events("critique")
    assert [(i["kind"], i["source"]) for i in rules["issues"]] == [("python_security", "rules")]
    assert len(reviews) <= 1
    assert all(issue["source"] == "model" for review in reviews for issue in review["issues"])
    assert await mesh.events("deadletter") == []
