"""Real agents of each framework, whose model is a script.

A script is a function of `seen`, the texts that the model was sent, oldest first. It returns the
answer, or `Call(tool, args)`.
"""

import asyncio
import uuid
from typing import Any, NamedTuple

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, Tool, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.tools import ToolAnnotations

from metamesh.integrations.langchain import MetameshMiddleware
from metamesh.integrations.pydantic_ai import MetameshHooks

# A looping agent must outlast the mesh's answer, however loaded the machine is.
UNLIMITED = UsageLimits(request_limit=None)


class Call(NamedTuple):
    tool: str
    args: dict


class PydanticAI:
    @staticmethod
    def model(script, name="primary"):
        async def respond(messages, info):
            reply = script([str(p.content) for m in messages for p in m.parts if hasattr(p, "content")])
            part = ToolCallPart(*reply) if isinstance(reply, Call) else TextPart(reply)
            usage = RequestUsage(input_tokens=10, output_tokens=3)
            return ModelResponse([part], usage=usage, finish_reason="stop" if reply else "length")

        return FunctionModel(respond, model_name=name)

    @staticmethod
    def idempotent(function):
        return Tool(function, annotations=ToolAnnotations(idempotent=True))

    def __init__(self, client, script, tools=(), **options):
        hooks = [MetameshHooks(client, **options)] if client else []
        self.agent = Agent(self.model(script), tools=list(tools), capabilities=hooks)

    async def ask(self, prompt):
        return (await self.agent.run(prompt, usage_limits=UNLIMITED)).output


class ScriptedChat(BaseChatModel):
    script: Any
    model_name: str

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        reply = self.script([str(message.content) for message in messages if message.content])
        if isinstance(reply, Call):
            message = AIMessage(
                "", tool_calls=[{"name": reply.tool, "args": reply.args, "id": uuid.uuid4().hex}]
            )
        else:
            message = AIMessage(reply)
        message.usage_metadata = {"input_tokens": 10, "output_tokens": 3, "total_tokens": 13}
        message.response_metadata = {"stop_reason": "stop" if reply else "length"}
        return ChatResult(generations=[ChatGeneration(message=message)])


class LangChain:
    @staticmethod
    def model(script, name="primary"):
        return ScriptedChat(script=script, model_name=name)

    @staticmethod
    def idempotent(function):
        return StructuredTool.from_function(function, metadata={"idempotentHint": True})

    def __init__(self, client, script, tools=(), **options):
        middleware = [MetameshMiddleware(client, **options)] if client else []
        self.agent = create_agent(self.model(script), list(tools), middleware=middleware)

    async def ask(self, prompt):
        return (await self.agent.ainvoke({"messages": [("user", prompt)]}))["messages"][-1].content


class LangChainSync(LangChain):
    async def ask(self, prompt):
        state = await asyncio.to_thread(self.agent.invoke, {"messages": [("user", prompt)]})
        return state["messages"][-1].content
