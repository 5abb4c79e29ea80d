"""`metamesh mcp`: the self-model, the assessor, the scorer and verdicts as MCP tools, over stdio."""

import asyncio
import inspect
from contextlib import aclosing
from importlib.metadata import version
from typing import Annotated, Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from metamesh.address import private_url
from metamesh.events.base import Event, Label, Name
from metamesh.events.fleet import Confidence, Workspace
from metamesh.events.mesh import Approach
from metamesh.questions.assessor import ASSESS, AssessRequest
from metamesh.questions.base import A, AboutAgent, AskError, Q, Question
from metamesh.questions.scorer import SCORE, ScoreRequest
from metamesh.questions.selfmodel import SELF_MODEL, Aspect, SelfModelRequest
from metamesh.questions.watchdog import AGENT, COMPARE, CompareRequest, Comparison
from metamesh.runtime.bus import ASK_TIMEOUT, Bus
from metamesh.runtime.errors import StartError, UnavailableError
from metamesh_services.assessor.assess import assess
from metamesh_services.cli.config import MeshSettings
from metamesh_services.scorer.scoring import Protocols
from metamesh_services.scorer.verdict import Verdicts

INSTRUCTIONS = (
    "Metacognition for agents. Call assess_task before starting work, memory_introspect before trusting "
    "your memory, and score_output before presenting an answer. Call get_verdicts or compare_versions "
    "to learn whether a release or another change made an agent worse. No tool changes or stores anything."
)
_ASPECTS = {
    "coverage": {"confidence_map", "next"},
    "trends": {"trends"},
    "gaps": {"knowledge_gaps"},
    "strengths": {"strengths"},
}
_SCORE_FIELDS = set(Confidence.model_fields) - set(Event.model_fields) - {"output_id", "cause_id"}
_HOW_TO_START = "Start a mesh with `metamesh up`, or set METAMESH_NATS_URL."
_AgentName = Annotated[Name, Field(description="The name that the agent publishes its events under.")]


class OptionalMesh:
    """Connects when asked, as the mesh may start after this server, or restart on another port."""

    def __init__(self, settings: MeshSettings) -> None:
        self._settings = settings
        self._bus: Bus | None = None
        self._connecting = asyncio.Lock()

    async def ask(self, question: Question[Q, A], request: Q, timeout: float = ASK_TIMEOUT) -> A:
        async with self._connecting:
            if self._bus is None or self._bus.problem():
                await self.aclose()
                self._bus = await self._connect()
            bus = self._bus
        return await bus.ask(question, request, timeout)

    async def _connect(self) -> Bus:
        if not (self._settings.nats_url or private_url("nats", self._settings.data_dir)):
            raise AskError("unavailable", f"No mesh is running. {_HOW_TO_START}")
        try:
            bus = Bus(self._settings)
            await bus.connect()
        except (StartError, UnavailableError) as error:
            raise AskError("unavailable", f"{error}. {_HOW_TO_START}") from None
        return bus

    async def aclose(self) -> None:
        bus, self._bus = self._bus, None
        if bus:
            await bus.close()


class Tools:
    """A tool's docstring is what the calling model reads."""

    def __init__(self, mesh: OptionalMesh, settings: MeshSettings) -> None:
        self._mesh, self._settings = mesh, settings
        self._protocols = Protocols(settings.scorer, None, settings.model_calls.timeout)
        self._verdicts = Verdicts(settings.scorer)

    async def memory_introspect(
        self,
        agent_name: _AgentName,
        aspect: Annotated[Aspect, Field(description="Which part of the self-model to return.")] = "all",
        entity: Annotated[str | None, Field(description="Only this entity; applied before limit.")] = None,
        limit: Annotated[int, Field(ge=1, le=1000, description="The most rows in each list.")] = 20,
        cursor: Annotated[str | None, Field(description="`next` from the answer before.")] = None,
    ) -> dict[str, Any]:
        """Say what an agent knows, so that it can trust its recall, verify, or ask.

        Gives coverage and freshness for each entity, week-on-week trends, knowledge gaps and strengths.
        Needs a running mesh.
        """
        request = SelfModelRequest(
            agent_name=agent_name, aspect=aspect, entity=entity, limit=limit, cursor=cursor
        )
        model = await self._from_mesh(SELF_MODEL, request)
        return model.model_dump(mode="json", include=_ASPECTS.get(aspect))

    async def get_verdicts(self, agent_name: _AgentName) -> dict[str, Any]:
        """Say whether an agent's changes and releases made it worse: worse, no_worse, better or unknown.

        Gives its latest question, its releases and its verdicts, newest first. While the question
        `is_unverified`, the agent is not known to be healthy, and `settled_by` says what would tell.
        Needs a running mesh.
        """
        agent = await self._from_mesh(AGENT, AboutAgent(agent_name=agent_name))
        question = next((row.question for row in agent.signals if row.question), None)
        record = agent.model_dump(mode="json", include={"releases", "verdicts"})
        return {"question": question and question.model_dump(mode="json"), **record}

    async def compare_versions(
        self,
        agent_name: _AgentName,
        candidate: Annotated[
            Label | None, Field(description="The version to judge; else the newest.")
        ] = None,
        baseline: Annotated[Label | None, Field(description="The version to compare it with.")] = None,
    ) -> Comparison:
        """Compare two values of an agent's `agent_version` in every signal, as before a rollout.

        Only `no_worse` clears the candidate: `too_soon` and `unverified` do not. `unmeasured` lists what
        the verdict does not cover. Needs a running mesh.
        """
        request = CompareRequest(agent_name=agent_name, candidate=candidate, baseline=baseline)
        return await self._from_mesh(COMPARE, request)

    async def assess_task(
        self, text: Annotated[str, Field(description="The task, in the words it was given in.")]
    ) -> Approach:
        """Decide how to approach a task: direct, ask_first, plan_with_rollback, parallelize or delegate.

        Gives a confidence, the signals behind the decision, and the question, plan or subtasks to use.
        """
        verdict = await self._from_worker(ASSESS, AssessRequest(text=text))
        return verdict or await asyncio.to_thread(assess, text, self._settings.assessor)

    async def score_output(
        self,
        output: Annotated[Any, Field(description="The answer, as text or JSON. It may state a confidence.")],
        task: Annotated[str | None, Field(description="What was asked.")] = None,
        samples: Annotated[list[Any] | None, Field(description="Other answers to the same task.")] = None,
        logprobs: Annotated[Any, Field(description="The log probabilities of the answer's tokens.")] = None,
        workspace: Annotated[Workspace | None, Field(description="What was gathered to answer.")] = None,
        protocol: Annotated[
            Name | None, Field(description="structured, ensemble, logprob or llm_self_rating; else chosen.")
        ] = None,
        agent_name: Annotated[Name | None, Field(description="To calibrate by this agent's record.")] = None,
        model: Annotated[Name | None, Field(description="The model that gave the answer.")] = None,
    ) -> dict[str, Any]:
        """Measure the confidence of an answer, and say whether to present it, gather more or flag doubt.

        A null confidence means that it could not be measured, not that it is zero.
        """
        request = ScoreRequest(
            output=output,
            task=task,
            samples=samples,
            logprobs=logprobs,
            workspace=workspace,
            protocol=protocol,
            agent_name=agent_name,
            model=model,
        )
        scored = await self._from_worker(SCORE, request) or await self._verdicts.answer(
            request, self._protocols
        )
        return scored.model_dump(mode="json", include=_SCORE_FIELDS)

    async def _from_mesh(self, question: Question[Q, A], request: Q) -> A:
        try:
            return await self._mesh.ask(question, request)
        except AskError as error:
            raise ToolError(str(error)) from None

    async def _from_worker(self, question: Question[Q, A], request: Q) -> A | None:
        """None if no worker is there to answer."""
        size, limit = len(request.model_dump_json().encode()), self._settings.limits.event_bytes
        if size > limit:
            raise ToolError(f"the arguments have {size:,} bytes; the limit is {limit:,}")
        try:
            return await self._mesh.ask(question, request, self._settings.model_calls.timeout + 5)
        except AskError as error:
            if error.code != "unavailable":
                raise ToolError(str(error)) from None
            return None


async def serve_mcp(settings: MeshSettings) -> None:
    async with aclosing(OptionalMesh(settings)) as mesh:
        tools = Tools(mesh, settings)
        server: MCPServer[Any] = MCPServer(
            "metamesh", instructions=INSTRUCTIONS, version=version("metamesh"), log_level="ERROR"
        )
        for tool in (
            tools.memory_introspect,
            tools.assess_task,
            tools.score_output,
            tools.get_verdicts,
            tools.compare_versions,
        ):
            hints = ToolAnnotations(read_only_hint=True, open_world_hint=False)
            server.tool(description=inspect.getdoc(tool), annotations=hints)(tool)
        await server.run_stdio_async()
