"""The critic with a real, tiny model."""

import json

import pytest

pytestmark = pytest.mark.model


def example(task, output, summary):
    issue = {"kind": "breaking_input", "severity": "medium", "summary": summary}
    return json.dumps({"task": task, "output": output}), json.dumps({"issues": [issue]})


async def test_a_doubtful_output_is_reviewed_and_the_rules_stand_whatever_the_model_says(mesh, coached):
    model = coached(
        example("Divide.", "a / b", "It fails if b is 0."),
        example("Take the first.", "items[0]", "It fails if items is empty."),
    )
    calls = {"timeout": 240, "max_tokens": 80, "retries": 0}
    await mesh.start("critic", **model.settings, model_calls=calls, critic={"sample_rate": 0})
    code = "```python\ndef mean(text):\n    values = eval(text)\n    return sum(values) / len(values)\n```"
    await mesh.publish(
        {"type": "output", "agent_name": "a", "id": "doubtful", "task": "Average a list.", "output": code},
        {"type": "output", "agent_name": "a", "id": "sure", "output": "Paris."},
        {"type": "confidence", "agent_name": "a", "output_id": "doubtful", "confidence": 0.2},
        {"type": "confidence", "agent_name": "a", "output_id": "sure", "confidence": 0.9},
    )
    await mesh.settle(timeout=300)
    (reply,) = model.replies
    rules, review = await mesh.events("critique")
    assert [(i["kind"], i["source"]) for i in rules["issues"]] == [("python_security", "rules")]
    (issue,) = review["issues"]
    assert issue["source"] == "model"
    assert json.loads(reply)["issues"][0]["summary"] in issue["summary"]
    assert await mesh.events("deadletter") == []
