"""Which model an agent was using when, from `switch_model` actions and their results."""

from math import inf
from typing import NamedTuple

from msgspec import Struct

from metamesh.runtime.settings import DAY, MINUTE

PRIMARY = ""
MAX_SWITCHES = 16
# How long after a switch an output can still be one that the other model had begun.
IN_FLIGHT = 2 * MINUTE
# An agent splits its traffic if the primary has had one of its latest so many outputs.
SPLIT_WITHIN = 150
# Switches are forgotten this long, or this many outputs, after the last has ended.
KEEP_TIME, KEEP_OUTPUTS = DAY, 2000


class Period(NamedTuple):
    """A stretch of time on one model. `id` grows from one period to the next."""

    model: str = PRIMARY
    id: float = 0.0
    start: float = -inf


FIRST_PERIOD = Period()


class IssuedSwitch(Struct, gc=False):
    action_id: str
    model: str
    issued: float
    expires: float
    applied: float | None = None
    # The latest of the actions that have renewed it, or changed its share.
    later_ids: list[str] = []


def is_same_model(label: str, model: str) -> bool:
    """A policy may say `openai:gpt-4.1` where events say `gpt-4.1`."""
    return model in (label, label.partition(":")[2]) or label == model.partition(":")[2]


class Schedule(Struct, omit_defaults=True):
    switches: list[IssuedSwitch] = []
    periods: tuple[Period, ...] = (FIRST_PERIOD,)
    # Whether the agent's events name the fallback when it is in use, so that their `model` can be believed.
    names_fallback: bool = False
    outputs_since: int = 0
    # The signal that the latest switch is to mend.
    signal: str | None = None
    # The models that the agent named before it, and what it calls the fallback if not by the policy's name.
    primaries: list[str] = []
    alias: str | None = None
    # How many outputs have come since the primary's last.
    since_primary: int = 0

    def issue(self, switch: IssuedSwitch) -> None:
        last = self.switches[-1] if self.switches else None
        if last and last.model == switch.model and last.issued <= switch.issued < last.expires:
            last.expires, last.later_ids = switch.expires, [*last.later_ids[-3:], switch.action_id]
            last.applied = switch.applied if last.applied is None else last.applied
        else:
            self.switches = sorted([*self.switches, switch], key=lambda each: each.issued)[-MAX_SWITCHES:]
        self._plan()

    def apply(self, action_id: str, time: float) -> bool:
        """Return whether the action is a known switch. The first replica to apply it counts."""
        for switch in self.switches:
            if action_id in (switch.action_id, *switch.later_ids):
                switch.applied = time if switch.applied is None else min(time, switch.applied)
                self._plan()
                return True
        return False

    def _plan(self) -> None:
        periods, self.outputs_since = [FIRST_PERIOD], 0
        for switch in self.switches:
            start = switch.applied if switch.model else switch.issued
            if start is None or (switch.model and start >= switch.expires):
                continue
            periods = [period for period in periods if period.start <= start]
            if periods[-1].model != switch.model:
                periods.append(Period(switch.model, max(switch.issued, periods[-1].id + 1e-3), start))
            if switch.model:
                periods.append(Period(PRIMARY, max(switch.expires, periods[-1].id + 1e-3), switch.expires))
        self.periods = tuple(periods)

    def at(self, time: float) -> Period:
        return next(period for period in reversed(self.periods) if period.start <= time)

    def before(self, period: Period) -> Period:
        return next((earlier for earlier in reversed(self.periods) if earlier.id < period.id), FIRST_PERIOD)

    def primary_at(self, time: float) -> Period:
        """The primary goes on in its last period for as long as a switch stands."""
        return next(period for period in reversed(self.periods) if period.start <= time and not period.model)

    def _is_fallback(self, label: str, model: str) -> bool:
        return bool(model) and (label == self.alias or is_same_model(label, model))

    def attribute(self, time: float, label: str | None, is_output: bool = True) -> tuple[Period, bool]:
        """The period that work done at `time` belongs to, and whether that is sure."""
        period = self.at(time)
        is_settled, is_new = time - period.start > IN_FLIGHT, label and label not in self.primaries
        if period.model and is_new and is_output and self.signal and not self.alias:
            self.alias = label
        if not label:
            # An agent that has not said which model it calls names only the fallback.
            is_split = self.names_fallback and (is_output or self.since_primary < SPLIT_WITHIN)
            return (self.primary_at(time), True) if is_split and period.model else (period, is_settled)
        if self._is_fallback(label, period.model):
            self.names_fallback = True
            return period, True
        earlier, last = self.before(period), self.switches[-1]
        if self._is_fallback(label, earlier.model) and not is_settled:
            return earlier, True
        if self._is_fallback(label, last.model) and last.issued <= time < last.expires:
            # The output has overtaken the action's result.
            return Period(last.model, last.issued, time), True
        return (self.primary_at(time), True) if self.names_fallback else (period, is_settled)

    def end(self) -> float:
        """When the last switch that is or may yet be applied is over."""
        last = self.switches[-1]
        return max(self.periods[-1].start, last.expires if last.model and last.applied is None else -inf)

    def is_over(self, time: float) -> bool:
        """Whether late events can no longer be a fallback's."""
        return self.outputs_since >= (1 if time - self.end() > KEEP_TIME else KEEP_OUTPUTS)
