"""Scripts for `ScriptedModel` that speak OpenAI's Chat Completions and Responses, whole or streamed."""

import json
import uuid
from typing import NamedTuple

from tests.integrations.agents import Call
from tests.scripted_model import Reply, ScriptedModel

LOGPROB = {"token": "x", "logprob": -0.25, "bytes": None, "top_logprobs": []}


class Refusal(NamedTuple):
    text: str


class CutOff(NamedTuple):
    text: str


def server(script):
    """`script` maps a request to a text, `Refusal`, `CutOff`, `Call`, or a `Reply` such as an error."""

    def respond(request):
        if isinstance(said := script(request), Reply):
            return said
        whole, events = (_chat if "messages" in request else _responses)(request, said)
        if not request.get("stream"):
            return Reply(raw=json.dumps(whole).encode())
        return stream(*events)

    return ScriptedModel(respond)


def stream(*events):
    lines = [f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events]
    return Reply(raw="".join(lines).encode(), headers={"Content-Type": "text/event-stream"})


def message(text):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": [part]}


def response(*output, status="completed", **fields):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m"}
    return head | {"status": status, "output": list(output), **fields}


def items(request, *output):
    """A reply of the Responses API with these items."""
    if request.get("stream"):
        return stream({"type": "response.completed", "response": response(*output)})
    return Reply(raw=json.dumps(response(*output)).encode())


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(request, said):
    logprobs = None
    if isinstance(said, Call):
        arguments, head = json.dumps(said.args), {"id": f"call_{uuid.uuid4().hex}", "type": "function"}
        message = {"tool_calls": [head | {"function": {"name": said.tool, "arguments": arguments}}]}
        first, rest = _halves(arguments)
        deltas = [
            {"tool_calls": [head | {"index": 0, "function": {"name": said.tool, "arguments": first}}]},
            {"tool_calls": [{"index": 0, "function": {"arguments": rest}}]},
        ]
    else:
        key, text = "refusal" if isinstance(said, Refusal) else "content", getattr(said, "text", said)
        message, deltas = {key: text}, [{key: half} for half in _halves(text)]
        logprobs = {"content": [LOGPROB]} if request.get("logprobs") else None
    reason = {Call: "tool_calls", CutOff: "length"}.get(type(said), "stop")
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": request["model"]}
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}}
    message = {"role": "assistant", "content": None} | message
    choice = {"index": 0, "finish_reason": reason, "message": message, "logprobs": logprobs}
    choices = [{"index": 0, "delta": {"role": "assistant"} | delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason, "logprobs": logprobs})
    chunks = [{"choices": [each]} for each in choices]
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": []} | usage)
    whole = head | {"object": "chat.completion", "choices": [choice]} | usage
    return whole, [*(head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks), "[DONE]"]


def _responses(request, said):
    item, place = {"id": "item", "status": "completed"}, {"output_index": 0, "item_id": "item"}
    if isinstance(said, Call):
        item |= {"type": "function_call", "call_id": f"call_{uuid.uuid4().hex}", "name": said.tool}
        item["arguments"] = json.dumps(said.args)
        events = [{"type": "response.output_item.added", "item": item}]
    else:
        text = getattr(said, "text", said)
        logprobs = [LOGPROB] if "message.output_text.logprobs" in request.get("include", ()) else []
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}
        item |= {"type": "message", "role": "assistant", "content": []}
        events = [
            {"type": "response.output_item.added", "item": dict(item)},
            {"type": "response.content_part.added", "part": part | {"text": ""}},
            *({"type": "response.output_text.delta", "delta": half} for half in _halves(text)),
            {"type": "response.output_text.done", "text": text, "logprobs": logprobs},
        ]
        item["content"] = [{"type": "refusal", "refusal": text} if isinstance(said, Refusal) else part]
    events.append({"type": "response.output_item.done", "item": item})
    status = "incomplete" if isinstance(said, CutOff) else "completed"
    head = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "created_at": 1}
    head |= {"model": request["model"], "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    whole = head | {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if isinstance(said, CutOff) else None,
        "output": [item],
        "usage": {
            "input_tokens": 10,
            "output_tokens": 3,
            "total_tokens": 13,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    events = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        *(place | {"content_index": 0} | event for event in events),
        {"type": f"response.{status}", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]
