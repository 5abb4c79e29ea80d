from hypothesis import given
from hypothesis import strategies as st

from metamesh import ContextManager, confidence_salience, run_enriched


def one_token(_):
    return 1


async def test_enriched_runs_tag_their_messages_so_that_confident_old_turns_survive():
    async def agent(task):
        return {"answer": task, "confidence": float(task)}

    history = [{"role": "system", "content": "Be brief."}]
    for task in ("0.6", "0.95", "0.1", "0.2"):
        history += (await run_enriched(agent, task)).messages

    def prompts(budget, salience_fn=confidence_salience):
        trimmed = ContextManager(budget, 2, salience_fn, count_tokens=one_token).trim(history)
        assert trimmed[0]["role"] == "system"
        return [message["content"] for message in trimmed if message["role"] == "user"]

    assert prompts(9) == ["0.6", "0.95", "0.1", "0.2"]
    assert prompts(8) == ["0.6", "0.95", "0.2"]
    assert prompts(5) == ["0.95", "0.2"]
    assert prompts(5, salience_fn=None) == ["0.1", "0.2"]
    assert prompts(1) == ["0.2"]


def test_unknown_confidence_ranks_above_zero():
    assert confidence_salience("plain text") > confidence_salience({"confidence": 0.0})


turns = st.lists(st.tuples(st.integers(0, 3), st.none() | st.floats(0, 1)), min_size=1, max_size=8)


@given(turns, st.integers(2, 30), st.integers(1, 8))
def test_a_trimmed_history_fits_keeps_order_and_parts_no_call_from_its_result(turns, budget, keep_recent):
    history = []
    for turn, (calls, confidence) in enumerate(turns):
        for role in ("user", *("assistant", "tool") * calls, "assistant"):
            history.append({"role": role, "turn": turn, "at": len(history), "confidence": confidence})

    trimmed = ContextManager(budget, keep_recent, confidence_salience, count_tokens=one_token).trim(history)

    kept = [message["at"] for message in trimmed]
    assert kept == sorted(kept)
    assert len(kept) <= budget
    assert trimmed[-1] is history[-1]
    assert all((m["at"] in kept) == (m["at"] - 1 in kept) for m in history if m["role"] == "tool")
    assert {m["turn"] for m in trimmed} == {m["turn"] for m in trimmed if m["role"] == "user"}


def test_the_system_prompt_of_role_and_text_pairs_is_kept():
    history = [("system", "Be brief."), ("user", "a" * 100), ("ai", "b" * 100), ("user", "Next?")]
    assert ContextManager(token_budget=30).trim(history) == [history[0], history[-1]]
