"""The gateway publishes what it is sent, and asks the other workers."""

from collections.abc import Sequence
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from metamesh.questions.base import AboutAgent, Forgotten
from metamesh.questions.gateway import FORGET_TRACES, SKIPPED_SPANS
from metamesh.runtime.errors import StartError
from metamesh.runtime.settings import Settings
from metamesh.runtime.worker import Answer, Mesh, Worker
from metamesh_services.gateway.access import is_loopback
from metamesh_services.gateway.app import build_app
from metamesh_services.gateway.errors import refuse
from metamesh_services.gateway.grants import Grant
from metamesh_services.gateway.guard import Guard
from metamesh_services.gateway.keyring import Keyring
from metamesh_services.gateway.logins import Logins
from metamesh_services.gateway.publisher import Publisher
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.throttle import Throttle
from metamesh_services.gateway.traces.assembler import Assembler


class Gateway(Worker[None]):
    name = "gateway"

    def __init__(self, mesh: Mesh, settings: GatewaySettings) -> None:
        super().__init__(mesh)
        common = mesh.settings
        self._keyring, throttle = Keyring(common, settings), Throttle()
        self._protects_metrics = settings.protect_metrics
        if not self._keyring.is_locked and not is_loopback(common.host):
            raise StartError(
                f"The gateway will not serve the API on {common.host or 'every address'} without a token. "
                "Set METAMESH_TOKEN or gateway.tokens, or leave METAMESH_HOST at 127.0.0.1."
            )
        publisher = Publisher(mesh)
        self._assembler = Assembler(publisher, settings)
        logins, tally = Logins(publisher), self._assembler.tally
        routes = build_app(publisher, self._assembler, settings, self._keyring, logins, throttle)
        self.app = self._guard = Guard(
            routes,
            self._keyring,
            logins,
            throttle,
            tally,
            settings.allowed_hosts,
            common.limits.request_bytes,
        )

    def reload(self, common: Settings, settings: GatewaySettings) -> None:
        self._keyring.load(common, settings)
        self._protects_metrics = settings.protect_metrics

    async def refuse_scrape(self, request: Request) -> Response | None:
        try:
            if self._protects_metrics:
                grant = await self._guard.identify(request)
                grant.require("read")
                grant.require_fleet()
        except HTTPException as error:
            return refuse(request, error.status_code, error.detail, error.headers)
        return None

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [
            Answer(SKIPPED_SPANS, lambda _: self._assembler.tally.report(Grant(None))),
            Answer(FORGET_TRACES, self._forget_traces),
        ]

    async def _forget_traces(self, request: AboutAgent) -> Forgotten:
        was_known = await self._assembler.forget(request.agent_name)
        return Forgotten(message=f"the gateway keeps nothing of {request.agent_name}", was_known=was_known)

    async def run(self) -> None:
        await self._assembler.run()
