"""One run of an agent, whichever kind it is."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from metamesh.agent import messages


class RunResult(NamedTuple):
    """`history` is the whole conversation, and `new` is the end of it that this run added."""

    output: Any
    history: list[Any]
    new: list[Any]
    task: str | None


def check_runnable(agent: Any) -> None:
    if not (callable(agent) or hasattr(agent, "run") or hasattr(agent, "ainvoke")):
        raise TypeError(f"expected an async callable, or a pydantic-ai or LangChain agent, not {type(agent)}")


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def call(agent: Any, /, *args: Any, **kwargs: Any) -> RunResult:
    check_runnable(agent)
    prompt = args[0] if args else kwargs.get("user_prompt")
    task = prompt if isinstance(prompt, str) else None
    if hasattr(agent, "ainvoke"):
        if task is not None and hasattr(agent, "channels"):
            args = ({"messages": [{"role": "user", "content": task}]}, *args[1:])
        return _from_langchain(await agent.ainvoke(*args, **kwargs), task)
    result = await resolved((agent if callable(agent) else agent.run)(*args, **kwargs))
    if hasattr(result, "new_messages") and hasattr(result, "output"):
        return RunResult(result.output, list(result.all_messages()), list(result.new_messages()), task)
    return _from_function(result, task)


def _from_function(output: Any, task: str | None) -> RunResult:
    history = [] if task is None else [{"role": "user", "content": task}]
    history.append({"role": "assistant", "content": output})
    return RunResult(output, history, history, task)


def _from_langchain(result: Any, task: str | None) -> RunResult:
    if hasattr(result, "interrupts"):
        # LangGraph wraps the state when it is called with version="v2".
        result = result.value
    if hasattr(result, "response_metadata"):
        return RunResult(str(result.text), [result], [result], task)
    if not (isinstance(result, Mapping) and result.get("messages")):
        return _from_function(result, task)
    history = list(result["messages"])
    asked = messages.last_prompt(history)
    if asked is not None and task is None:
        task = str(history[asked].text)
    return RunResult(messages.graph_output(result), history, history[asked or 0 :], task)
