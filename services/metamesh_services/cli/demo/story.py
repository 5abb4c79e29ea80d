"""The demo's plot. What it prints of the mesh is read from the bus as it happens."""

import asyncio
import json
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from nats.aio.msg import Msg

from metamesh.agent.client import Client
from metamesh.events.subjects import event_subject
from metamesh.questions.base import AboutAgent
from metamesh.questions.controls import forget
from metamesh.questions.recovery import SWITCHES
from metamesh.questions.watchdog import AGENTS
from metamesh.runtime.bus import Bus
from metamesh.runtime.errors import StartError
from metamesh.runtime.host import Host
from metamesh.runtime.process import serve
from metamesh_services.cli.config import MeshSettings
from metamesh_services.cli.demo import judge
from metamesh_services.cli.demo.fleet import CODER, FALLBACK, HELPDESK, NAMES, ORDERS, PRIMARY, SUPPORT, Fleet
from metamesh_services.cli.private import private_servers
from metamesh_services.cli.terminal import say, text
from metamesh_services.cli.views import gist
from metamesh_services.cli.wiring import WORKERS, build_host
from metamesh_services.judge.settings import JudgeSettings
from metamesh_services.recovery.settings import RecoverySettings, Rule

PATIENCE = 90


async def _until(check: Callable[[], Awaitable[bool]], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not await check():
        if time.monotonic() > deadline:
            raise StartError(f"The demo waited {PATIENCE} seconds in vain for {what}.")
        await asyncio.sleep(0.05)


class Narrator:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._heard: list[dict[str, Any]] = []
        self._actions: dict[str, str] = {}

    def tell(self, *words: object) -> None:
        say(text(f"{time.monotonic() - self._started:4.0f}s", "dim"), *words)

    async def hear(self, message: Msg) -> None:
        event = json.loads(message.data)
        if event.get("agent_name") not in NAMES or event.get("output_id"):
            return
        self._heard.append(event)
        name = text(event["agent_name"], "cyan")
        match event:
            case {"type": "action"}:
                self._actions[event["id"]] = event["action"]
                # Without its reason, which the detection has just given.
                self.tell("action   ", name, gist(event | {"reason": None}))
            case {"type": "action_result"} if action := self._actions.get(event["action_id"]):
                self.tell("result   ", name, f"{action} {event['status']}")
            case {"type": "detection" | "verdict"} | {"state": "escalated" | "resolved"}:
                self.tell(f"{event['type']:<9}", name, gist(event))

    def has_heard(self, **fields: str) -> bool:
        return any(fields.items() <= event.items() for event in self._heard)

    async def until(self, **fields: str) -> None:
        async def is_heard() -> bool:
            return self.has_heard(**fields)

        await _until(is_heard, f"an event with {fields}")


def _with_demo_policy(settings: MeshSettings, is_shared: bool) -> MeshSettings:
    rule = Rule(agent="demo-*", fallback_model=FALLBACK, mode="enforce")
    if is_shared:
        # Real agents may use these servers, so their policy stays as it is.
        recovery = settings.recovery.model_copy(update={"rules": (rule, *settings.recovery.rules)})
        return settings.model_copy(update={"recovery": recovery})
    recovery = RecoverySettings(rules=(rule,), check_every=0.5)
    # With a function and no rubric, the judge calls no model.
    simulated = JudgeSettings(function=f"{judge.__name__}:{judge.grade.__name__}")
    return settings.model_copy(update={"recovery": recovery, "judge": simulated})


async def _tell_story(fleet: Fleet, narrator: Narrator, bus: Bus) -> None:
    narrator.tell(text("Six simulated agents answer questions, and the mesh learns their habits.", "bold"))
    narrator.tell(text("The judge that grades their answers is simulated too.", "bold"))
    await asyncio.sleep(2)
    narrator.tell(
        text(f"The provider swaps the model behind {HELPDESK}, which states no confidence.", "bold")
    )
    fleet.agents[HELPDESK].degraded = True
    await narrator.until(agent_name=HELPDESK, verdict="worse")
    await narrator.until(agent_name=HELPDESK, action="switch_model")
    narrator.tell(text("No call failed, but the grades showed that its answers had got worse.", "bold"))
    fleet.agents[HELPDESK].degraded = False

    narrator.tell(text(f"A run of {CODER} goes in circles.", "bold"))
    circling = asyncio.create_task(fleet.go_in_circles())
    await narrator.until(agent_name=CODER, state="resolved")
    await circling

    narrator.tell(text(f"The provider silently degrades {PRIMARY} for {SUPPORT}. No call fails.", "bold"))
    fleet.agents[SUPPORT].degraded = True
    await narrator.until(agent_name=SUPPORT, action="switch_model")
    narrator.tell(text(f"A share moves to {FALLBACK}, and the mesh compares the two models.", "bold"))

    async def has_most_traffic() -> bool:
        await asyncio.sleep(0.2)
        switches = await bus.ask(SWITCHES, SWITCHES.request(agent_name=SUPPORT))
        return any(each.applied and each.share > 0.9 for each in switches.items)

    await _until(has_most_traffic, f"{FALLBACK} to be found better")
    narrator.tell(text(f"{FALLBACK} does better, so its share grows. The incident stays open.", "bold"))
    narrator.tell(text(f"The provider repairs {PRIMARY}, which still has a small share.", "bold"))
    fleet.agents[SUPPORT].degraded = False

    narrator.tell(text(f"{ORDERS} releases v2, which adds a sign-off to each answer.", "bold"))
    fleet.agents[ORDERS].is_released = True
    await narrator.until(agent_name=ORDERS, type="verdict")
    if not narrator.has_heard(agent_name=ORDERS, type="incident"):
        narrator.tell(text("The release was graded, and opened no incident.", "bold"))

    await narrator.until(agent_name=SUPPORT, state="resolved")

    async def is_healthy_on_primary() -> bool:
        await asyncio.sleep(0.5)
        (row,) = (await bus.ask(AGENTS, AGENTS.request(agent_name=SUPPORT))).agents
        return (row.model, row.state) == (PRIMARY, "healthy")

    await _until(is_healthy_on_primary, f"{PRIMARY} to recover")
    narrator.tell(text(f"That share showed that {PRIMARY} had recovered, so the switch ended.", "bold"))
    narrator.tell(text("Degraded, detected, acted on and recovered, and nobody was paged.", "bold green"))


async def _perform(host: Host, console: str, once: bool, is_shared: bool) -> bool:
    bus, nats_url = host.mesh.bus, host.mesh.settings.nats_url
    say(text("metamesh demo", "bold green"), "- the console is at", console)
    async with AsyncExitStack() as stack:
        clients = []
        for name in NAMES:
            await forget(bus, AboutAgent(agent_name=name))
            client = Client(name, nats_url=nats_url.get_secret_value() if nats_url else None, model=PRIMARY)
            clients.append(await stack.enter_async_context(client))
        fleet, narrator = Fleet(clients, sends_grades=is_shared), Narrator()
        for event_type in ("detection", "verdict", "action", "action_result", "incident"):
            await bus.client.subscribe(event_subject(event_type), cb=narrator.hear)
        fleet.make_history()
        working = asyncio.create_task(fleet.work())
        stack.callback(working.cancel)
        await _tell_story(fleet, narrator, bus)
        if not once:
            say("The fleet goes on. Open", console, "or try `metamesh incidents`. Ctrl-C stops it.")
            fleet.outputs_per_second = 2
            await working
    return True


async def demo(settings: MeshSettings, once: bool) -> None:
    is_shared = bool(settings.nats_url or settings.redis_url)
    # Any replica of the judge may be handed any agent's output, so on shared servers the demo runs none.
    workers = [name for name in WORKERS if not (is_shared and name == "judge")]
    settings = _with_demo_policy(settings, is_shared)
    with (
        tempfile.TemporaryDirectory(prefix="metamesh-") as scratch,
        private_servers(settings, Path(scratch), throwaway=True, announce=True) as served,
    ):
        host = build_host(workers, served)
        await serve(host, lambda console: _perform(host, console, once, is_shared))
