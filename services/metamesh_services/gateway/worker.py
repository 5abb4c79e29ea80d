"""The gateway publishes what it is sent, and asks the other workers."""

from collections.abc import Sequence
from typing import Any

from metamesh.questions.gateway import SKIPPED_SPANS
from metamesh.runtime.errors import StartError
from metamesh.runtime.worker import Answer, Mesh, Worker
from metamesh_services.gateway.access import is_loopback
from metamesh_services.gateway.app import build_app
from metamesh_services.gateway.guard import Guard
from metamesh_services.gateway.publisher import Publisher
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.traces.assembler import Assembler


class Gateway(Worker):
    name = "gateway"

    def __init__(self, mesh: Mesh, settings: GatewaySettings) -> None:
        super().__init__(mesh)
        common = mesh.settings
        # A token read from a file often ends in a newline, which no header can carry.
        token = common.token.get_secret_value().strip() if common.token else None
        if not token and not is_loopback(common.host):
            raise StartError(
                f"The gateway will not serve the API on {common.host or 'every address'} without a token. "
                "Set METAMESH_TOKEN, or leave METAMESH_HOST at 127.0.0.1."
            )
        publisher = Publisher(mesh)
        self._assembler = Assembler(publisher, settings)
        routes = build_app(publisher, self._assembler, settings, token)
        self.app = Guard(routes, token, settings.allowed_hosts, common.limits.request_bytes)

    def answers(self) -> Sequence[Answer[Any, Any]]:
        return [Answer(SKIPPED_SPANS, lambda _: self._assembler.tally.report())]

    async def run(self) -> None:
        await self._assembler.run()
