"""Messages for the model alone: they go into its requests, and never into the conversation."""

from collections.abc import Sequence
from typing import Any

from metamesh.agent import messages

FEEDBACK = "Feedback from your monitor: "


class Notes:
    """A note keeps its place in a run's later requests, so that the model sees what it did about it."""

    def __init__(self) -> None:
        self._new: list[Any] = []
        self._placed: list[tuple[int, Any]] = []

    def add(self, *notes: Any) -> None:
        self._new += notes

    def among(self, history: Sequence[Any]) -> list[Any]:
        self._placed += [(len(history), note) for note in self._new]
        self._new = []
        waiting, together = list(self._placed), []
        for position, message in enumerate(history):
            # The history may have been trimmed since, and nothing may part a tool call from its result.
            while waiting and waiting[0][0] <= position and messages.role(message) != "tool":
                together.append(waiting.pop(0)[1])
            together.append(message)
        return together + [note for _, note in waiting]
