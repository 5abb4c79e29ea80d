"""What an action raises into an agent's caller, and how a run's error is named."""

from metamesh.events.mesh import Action


class RunAbortedError(Exception):
    """The mesh ended this run. `action.reason` says why."""

    def __init__(self, action: Action) -> None:
        super().__init__(action)
        self.action = action

    def __str__(self) -> str:
        return f"metamesh aborted a run of {self.action.agent_name}: {self.action.reason}"


def error_name(error: BaseException) -> str:
    """The HTTP status behind `error`, such as `429`, or else its class. Its message could quote a user."""
    cause: BaseException | None = error
    # Causes can form a circle.
    for _ in range(10):
        for holder in (cause, getattr(cause, "response", None)):
            for name in ("status_code", "code"):
                status = str(getattr(holder, name, None))
                if len(status) == 3 and status.isdigit() and status[0] in "45":
                    return status
        cause = cause.exceptions[-1] if isinstance(cause, BaseExceptionGroup) else cause and cause.__cause__
    return type(error).__name__
