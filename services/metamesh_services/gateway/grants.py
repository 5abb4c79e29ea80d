"""What a token allows: a role, and the agents that it is for."""

from dataclasses import dataclass

from starlette.exceptions import HTTPException

from metamesh.questions.base import is_among
from metamesh_services.gateway.settings import Role


@dataclass(frozen=True)
class Grant:
    """`name` is None on a mesh without tokens. `agents` is None for the whole fleet."""

    name: str | None
    role: Role = "operate"
    agents: tuple[str, ...] | None = None

    def may(self, role: Role) -> bool:
        return self.role in (role, "operate")

    def covers(self, agent_name: str | None) -> bool:
        return self.agents is None or is_among(agent_name or "", self.agents)

    def require(self, role: Role) -> None:
        if not self.may(role):
            raise HTTPException(403, f"this needs the role {role}, and the token {self.name} has {self.role}")

    def require_fleet(self) -> None:
        if self.agents is not None:
            raise HTTPException(403, f"this is about the whole fleet, and the token {self.name} is for part")


def not_covered(agent_name: str) -> str:
    return f"the token is not for the agent {agent_name!r}"
