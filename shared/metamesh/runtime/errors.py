"""The two failures that are no message's fault."""


class UnavailableError(Exception):
    """NATS or Redis cannot serve now. Work waits, and uses up none of its tries."""


class StartError(Exception):
    """Waiting will not help. The message tells the operator what to change."""
