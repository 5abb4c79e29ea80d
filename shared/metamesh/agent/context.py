"""Trimming a history to a budget, without losing what the agent was sure of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from metamesh.agent import messages

M = TypeVar("M")

# Unknown is not zero: an untagged message ranks under confident ones and over doubtful ones.
UNKNOWN_SALIENCE = 0.5


def confidence_salience(message: Any) -> float:
    """The confidence of the enriched run that made `message`."""
    confidence = messages.tagged_confidence(message)
    return UNKNOWN_SALIENCE if confidence is None else confidence


def estimate_tokens(message: Any) -> int:
    return 4 + len(messages.text(message)) // 4


class _Unit(NamedTuple):
    """Messages that stay or go together, by position, and the prompt that they answer."""

    members: list[int]
    prompt: int | None

    @property
    def needed(self) -> list[int]:
        return self.members if self.prompt is None else [self.prompt, *self.members]


@dataclass(frozen=True)
class ContextManager:
    """Keeps system prompts, the `keep_recent` newest messages, and then older ones by salience.

    A tool call is never parted from its result, nor an answer from its prompt. System prompts and
    the newest message are kept even if they alone are over `token_budget`.
    """

    token_budget: int = 8000
    keep_recent: int = 6
    salience_fn: Callable[[Any], float] | None = None
    min_salience: float = 0.5
    count_tokens: Callable[[Any], int] = estimate_tokens

    def __post_init__(self) -> None:
        if self.token_budget < 1 or self.keep_recent < 1:
            raise ValueError("token_budget and keep_recent must be at least 1")

    def trim(self, history: Iterable[M]) -> list[M]:
        history = list(history)
        costs = [self.count_tokens(message) for message in history]
        if sum(costs) <= self.token_budget:
            return history
        roles = [messages.role(message) for message in history]
        kept = {position for position, role in enumerate(roles) if role == "system"}
        left = self.token_budget - sum(costs[position] for position in kept)

        def keep(unit: _Unit, always: bool = False) -> bool:
            nonlocal left
            cost = sum(costs[position] for position in unit.needed if position not in kept)
            if fits := always or cost <= left:
                left -= cost
                kept.update(unit.needed)
            return fits

        older = _units(roles)
        keep(older.pop(), always=True)
        recent_from = len(history) - self.keep_recent if self.salience_fn else 0
        while older and older[-1].members[-1] >= recent_from and keep(older[-1]):
            older.pop()
        if salience := self.salience_fn:
            ranked = [(max(salience(history[position]) for position in u.members), u) for u in older]
            for value, unit in sorted(ranked, key=lambda pair: (pair[0], pair[1].members[0]), reverse=True):
                if value >= self.min_salience:
                    keep(unit)
        return [history[position] for position in sorted(kept)]


def _units(roles: Sequence[messages.Role]) -> list[_Unit]:
    units: list[_Unit] = []
    prompt = None
    for position, role in enumerate(roles):
        if role == "tool" and units:
            units[-1].members.append(position)
        elif role == "user":
            prompt = position
            if position + 1 == len(roles) or roles[position + 1] != "other":
                units.append(_Unit([position], None))
        else:
            units.append(_Unit([position], prompt))
    return units
