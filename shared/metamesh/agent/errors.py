"""What an action raises into an agent's caller."""

from metamesh.events.mesh import Action


class RunAbortedError(Exception):
    """The mesh ended this run. `action.reason` says why."""

    def __init__(self, action: Action) -> None:
        super().__init__(action)
        self.action = action

    def __str__(self) -> str:
        return f"metamesh aborted a run of {self.action.agent_name}: {self.action.reason}"
