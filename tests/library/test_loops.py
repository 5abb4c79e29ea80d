"""Refinement, orchestration and the workspace: the loops that an agent runs by itself."""

import pytest

from metamesh import (
    CognitiveWorkspace,
    EnrichedAgent,
    Evaluation,
    MetacognitionConfig,
    MetaOrchestrator,
    RefinementLoop,
    StructuredOutputProtocol,
)

STRUCTURED = StructuredOutputProtocol()


class Scripted:
    def __init__(self, *replies):
        self.replies, self.prompts = iter(replies), []

    async def __call__(self, prompt):
        self.prompts.append(prompt)
        reply = next(self.replies)
        if isinstance(reply, Exception):
            raise reply
        return reply


def stating(*confidences):
    return Scripted(
        *({"try": n, "confidence": c, "uncertain_about": [f"doubt {n}"]} for n, c in enumerate(confidences))
    )


@pytest.mark.parametrize(
    ("confidences", "reason", "best"),
    [
        ([0.5, 0.85], "confident", 1),
        ([0.7, 0.4, 0.6], "stagnant", 0),
        ([0.1, 0.2, 0.8, 0.3], "max_iterations", 2),
        ([0.0, None, None, None], "max_iterations", 0),
        ([None, None, None, None], "max_iterations", 3),
    ],
)
async def test_self_evaluation_returns_the_best_try_and_why_it_stopped(confidences, reason, best):
    agent = stating(*confidences)
    result = await RefinementLoop(agent, agent_self_eval=True, protocol=STRUCTURED, max_iterations=4).run(
        "task"
    )
    assert (result.exit_reason, result.output["try"], result.score) == (reason, best, confidences[best])
    assert len(result.iterations) == len(confidences)
    assert "You were unsure of: doubt 0" in agent.prompts[1]


async def test_an_evaluators_feedback_reaches_the_next_try_and_a_pass_beats_a_score():
    async def evaluator(output):
        return Evaluation(output == "good", 0.9 if output == "bad" else 0.5, "be kinder")

    agent = Scripted("bad", "good")
    result = await RefinementLoop(agent, evaluator=evaluator).run("write")
    assert (result.output, result.exit_reason) == ("good", "passed")
    assert all(text in agent.prompts[1] for text in ("write", "bad", "be kinder"))


async def test_a_repeated_output_or_a_capability_boundary_is_stagnant():
    assert (
        await RefinementLoop(Scripted("a", "b", "a"), evaluator=lambda _: False).run("t")
    ).exit_reason == "stagnant"
    unable = EnrichedAgent(Scripted({"confidence": 0.99, "outside_my_capability": True}), protocol=STRUCTURED)
    assert (await RefinementLoop(unable, agent_self_eval=True).run("t")).exit_reason == "stagnant"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either an evaluator"),
        ({"evaluator": bool, "agent_self_eval": True, "protocol": STRUCTURED}, "not both"),
        ({"agent_self_eval": True}, "needs a protocol"),
        ({"evaluator": bool, "confidence_threshold": 85}, "from 0 to 1"),
        ({"evaluator": bool, "max_iterations": 0}, "at least 1"),
    ],
)
def test_a_loop_that_cannot_work_is_refused_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        RefinementLoop(Scripted(), **options)


async def test_a_doubtful_subtask_has_the_rest_planned_again_a_bounded_number_of_times():
    planner, worker = Scripted(["a", "b"], {"subtasks": ["c", "d"]}, ["e", "f"]), stating(0.2, 0.2, 0.2, 0.2)
    result = await MetaOrchestrator(planner, worker).run("goal")
    assert [each.subtask for each in result.subtasks] == ["a", "c", "e", "f"]
    assert (result.redecompositions, result.output["try"]) == (2, 3)
    assert all(text in planner.prompts[1] for text in ("goal", "doubt 0", "- b"))
    assert '- a: {"try":0' in worker.prompts[1]


@pytest.mark.parametrize(
    ("confidence", "config"), [(None, {}), (0.5, {}), (0.0, {"max_redecompositions": 0})]
)
async def test_unknown_or_sufficient_confidence_keeps_the_plan(confidence, config):
    planner, worker = Scripted(["a", "b"]), stating(confidence, confidence)
    result = await MetaOrchestrator(planner, worker, config=MetacognitionConfig(**config)).run("goal")
    assert (len(result.subtasks), result.redecompositions, len(planner.prompts)) == (2, 0, 1)


async def test_a_failed_second_plan_keeps_the_first_but_a_bad_first_plan_is_an_error():
    result = await MetaOrchestrator(Scripted(["a", "b"], OSError()), stating(0.1, 0.9)).run("goal")
    assert [each.subtask for each in result.subtasks] == ["a", "b"]
    with pytest.raises(TypeError, match="a planner returns a list"):
        await MetaOrchestrator(Scripted("a, then b"), stating()).run("goal")


def move(attention):
    return attention.signal, attention.move


def test_a_workspace_gathers_until_it_is_complete():
    workspace = CognitiveWorkspace()
    workspace.add_finding("the manual", 0.9)
    assert move(workspace.reflect()) == (None, "go_on")
    assert move(workspace.reflect(0.5)) == ("low_confidence", "gather_more")
    workspace.add_finding("the changelog", 0.8)
    workspace.add_contradiction("they differ")
    assert move(workspace.reflect(0.8)) == ("contradiction", "gather_more")
    workspace.resolve_contradiction("they differ")
    assert move(workspace.reflect()) == ("complete", "go_on")


def test_a_workspace_with_nothing_to_go_on_gathers_and_then_admits_it():
    workspace = CognitiveWorkspace()
    assert move(workspace.reflect()) == ("knowledge_gap", "gather_more")
    assert move(workspace.reflect(0.6)) == ("knowledge_gap", "admit_uncertainty")


def test_a_stagnant_workspace_changes_strategy_once_and_then_admits_it():
    workspace, moves = CognitiveWorkspace(), []
    for spelling in ("the FAQ", "The  FAQ", "the faq") * 2:
        workspace.add_finding(spelling, 0.7)
        moves.append(move(workspace.reflect(0.5)))
    gather = [("low_confidence", "gather_more")] * 2
    assert moves == [*gather, ("stagnation", "change_strategy"), *gather, ("stagnation", "admit_uncertainty")]
