"""Reads the state of many agents, for questions and metrics."""

import json
import unicodedata
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Sequence

from metamesh.events import Detection, Verdict
from metamesh.events.base import epoch
from metamesh.questions.base import AboutAgent, AskError
from metamesh.questions.watchdog import (
    AgentDetail,
    AgentRow,
    Agents,
    CompareRequest,
    Comparison,
    RankedAgentsRequest,
    TargetCount,
)
from metamesh.runtime.clock import Clock
from metamesh.runtime.database import as_hash
from metamesh.runtime.heartbeat import AGENT_NAME as HEARTBEAT
from metamesh.runtime.store import Store
from metamesh_services.watchdog.agent import Agent
from metamesh_services.watchdog.storage import format_2
from metamesh_services.watchdog.storage.codec import (
    HISTORY,
    KEPT,
    RANKS,
    STATE,
    VERDICTS,
    decode,
    is_former,
    older_points,
)
from metamesh_services.watchdog.views.comparison import compare
from metamesh_services.watchdog.views.questions import releases
from metamesh_services.watchdog.views.rows import deploys, detail, rows, series_details

# Keeps an answer under NATS's limit, whatever the names.
MAX_ANSWER_BYTES = 800_000
MAX_SERIES = 400
# On the scale of `rank_of`: an incident counts as a shift at least, and an escalated one is worst.
TROUBLED, ESCALATED = 1, 4


def _folded(text: str) -> str:
    """Without case or accents."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    return letters if letters.isascii() else "".join(c for c in letters if not unicodedata.combining(c))


def _position(cursor: str | None) -> tuple[int, str, str]:
    try:
        rank, name, protocol = json.loads(bytes.fromhex(cursor)) if cursor else (-99, "", "")
        return int(rank), str(name), str(protocol)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise AskError("bad_request", "cursor is not the `next` of an earlier answer") from None


class Fleet:
    def __init__(self, store: Store, clock: Clock, refresh: Callable[[list[str]], Awaitable[None]]) -> None:
        self._store, self._clock, self._refresh = store, clock, refresh

    async def load(self, names: Sequence[str]) -> list[Agent]:
        """As of their last checkpoints."""
        replies = await self._store.run([("HGETALL", self._store.key(name, STATE)) for name in names])
        return [decode(name, as_hash(reply)) for name, reply in zip(names, replies, strict=True)]

    async def _latest(self, names: list[str]) -> list[Agent]:
        await self._refresh(names)
        return await self.load(names)

    async def require(self, name: str) -> None:
        if not await self._store.knows(name):
            raise AskError("not_found", f"the watchdog has seen no agent named {name!r}")

    async def ranked(self, worst_first: bool) -> list[tuple[int, str]]:
        """Every agent's name, after a number that is lower for a worse one."""
        store = self._store
        keys = [key for index in RANKS for key in store.shared_keys(index)] if worst_first else []
        replies = await store.run([("ZRANGE", key, 0, -1, "WITHSCORES") for key in keys])
        ranks = dict.fromkeys(await store.agents(), 0)
        ranks.pop(HEARTBEAT, None)
        expired = []
        for key, reply in zip(keys, replies, strict=True):
            for member, score in zip(reply[::2], reply[1::2], strict=True):
                if (name := member.decode()) in ranks:
                    ranks[name] = min(ranks[name], -int(float(score)))
                else:
                    expired.append(("ZREM", key, member))
        await store.run(expired)
        return sorted((rank, name) for name, rank in ranks.items())

    async def agents(self, request: RankedAgentsRequest) -> Agents:
        if request.agent_name:
            ranked = [(0, request.agent_name)] if await self._store.knows(request.agent_name) else []
        else:
            ranked = await self.ranked(request.order == "worst")
        if request.order == "worst" and (request.troubled or request.escalated):
            ahead = dict.fromkeys(request.troubled, TROUBLED) | dict.fromkeys(request.escalated, ESCALATED)
            ranked = sorted((min(rank, -ahead.get(name, 0)), name) for rank, name in ranked)
        if request.among is not None:
            ranked = [entry for entry in ranked if request.asks_for(entry[1])]
        if search := _folded(request.search or "").strip():
            ranked = [entry for entry in ranked if search in _folded(entry[1])]
        position, now = _position(request.cursor), self._clock.now()
        first = bisect_left(ranked, position[:2])
        wanted = ranked[first : first + request.limit + 2]
        page: list[AgentRow] = []
        size = 0
        for (rank, name), agent in zip(wanted, await self._latest([name for _, name in wanted]), strict=True):
            for row in rows(name, agent, now):
                if (place := (rank, name, row.protocol_name)) < position:
                    continue
                size += len(row.__pydantic_serializer__.to_json(row))
                if len(page) == request.limit or size > MAX_ANSWER_BYTES:
                    return Agents(agents=page, next=json.dumps(place).encode().hex(), total=len(ranked))
                page.append(row)
        return Agents(agents=page, total=len(ranked))

    async def compare(self, request: CompareRequest) -> Comparison:
        await self.require(request.agent_name)
        (agent,) = await self._latest([request.agent_name])
        return compare(agent, request, self._clock.now())

    async def agent(self, request: AboutAgent) -> AgentDetail:
        name, key = request.agent_name, self._store.key
        await self.require(name)
        await self._refresh([name])
        state, pages, notes, verdicts, *recent = await self._store.run(
            [("HGETALL", key(name, part)) for part in (STATE, HISTORY, format_2.NOTES)]
            + [("LRANGE", key(name, part), 0, -1) for part in (VERDICTS, *KEPT)]
        )
        agent, now = decode(name, as_hash(state)), self._clock.now()
        if is_former(as_hash(state)):
            format_2.add_notes(agent, as_hash(notes), {})
        detections = [Detection.model_validate_json(body) for bodies in recent for body in bodies]
        targets = sorted(agent.overview.targets.items(), key=lambda pair: (-pair[1], pair[0]))
        return AgentDetail(
            agent_name=name,
            signals=[
                detail(row, agent, older_points(as_hash(pages), row.protocol_name))
                for row in rows(name, agent, now)
            ],
            series=series_details(agent)[:MAX_SERIES],
            deploys=deploys(agent),
            releases=releases(agent),
            verdicts=[Verdict.model_validate_json(body) for body in verdicts],
            versions=list(agent.overview.deploys.versions),
            unwatched_labels=agent.overview.segments.overflowing() if agent.overview.segments else [],
            detections=sorted(detections, key=lambda each: -epoch(each.timestamp) if each.timestamp else 0),
            uncertainty_targets=[TargetCount(target=target, count=count) for target, count in targets[:10]],
        )
