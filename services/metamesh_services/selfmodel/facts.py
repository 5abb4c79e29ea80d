"""Keeps each entity's totals current as facts come, are replaced and are retired, in any order."""

from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import NamedTuple

from metamesh.events.base import epoch
from metamesh.events.cause import Delivery
from metamesh.events.fleet import Fact

# Enough digits to add any two floats without rounding.
_EXACT = Context(prec=1000)

# Which of two events is the later: by timestamp, and then as JetStream stored them.
Order = tuple[float, float, int]


class StoredFact(NamedTuple):
    """A retired fact stays for a while, so that an earlier version that arrives late cannot revive it."""

    order: Order
    entity: str
    worth: float | None
    confidence: float | None
    retired: bool
    # When it is to be retired, while that is still to come.
    valid_to: float | None = None

    @property
    def created(self) -> float:
        return self.order[0]


@dataclass(slots=True)
class Mean:
    """Summed in decimal, as the values were written: 0.6 and 0.8 average 0.7, and not just over."""

    total: Decimal = Decimal(0)
    count: int = 0

    def add(self, value: float | None, sign: int) -> None:
        if value is not None:
            self.total = _EXACT.add(self.total, Decimal(repr(sign * value)))
            self.count += sign

    def is_over(self, threshold: Decimal) -> bool:
        return self.count > 0 and self.total > _EXACT.multiply(threshold, self.count)

    @property
    def value(self) -> float | None:
        numerator, denominator = self.total.as_integer_ratio()
        return numerator / (denominator * self.count) if self.count else None


@dataclass(slots=True)
class Entity:
    kind: str | None = None
    kind_order: Order = (0.0, 0.0, 0)
    fact_count: int = 0
    worth: Mean = field(default_factory=Mean)
    confidence: Mean = field(default_factory=Mean)
    declarations: int = 0

    def count(self, fact: StoredFact, sign: int) -> None:
        if not fact.retired:
            self.fact_count += sign
            self.worth.add(fact.worth, sign)
            self.confidence.add(fact.confidence, sign)


@dataclass(slots=True)
class Knowledge:
    """The facts and entities that a batch touches, and how many more of each the agent may have."""

    facts: dict[str, StoredFact]
    entities: dict[str, Entity]
    room_for_facts: int
    room_for_entities: int

    def learn(self, delivery: Delivery[Fact], now: float) -> None:
        event, order = delivery.event, (delivery.time, delivery.stored_at, delivery.sequence)
        new_entity = event.entity not in self.entities
        new_fact = bool(event.fact_id) and event.fact_id not in self.facts
        if new_entity and self.room_for_entities <= 0:
            return delivery.refuse("a new entity would pass the agent's limit (limits.entities_per_agent)")
        if new_fact and self.room_for_facts <= 0:
            return delivery.refuse("a new fact would pass the agent's limit (selfmodel.facts_per_agent)")
        self.room_for_entities -= new_entity
        self.room_for_facts -= new_fact

        if new_entity:
            self.entities[event.entity] = Entity()
        entity = self.entities[event.entity]
        if event.kind and order >= entity.kind_order:
            entity.kind, entity.kind_order = event.kind, order
        if not event.fact_id:
            entity.declarations += 1
            return None
        if before := self.facts.get(event.fact_id):
            if before.order > order:
                return None
            self.entities[before.entity].count(before, -1)
        valid_to = None if event.valid_to is None else epoch(event.valid_to)
        is_over = valid_to is not None and valid_to <= now
        fact = StoredFact(
            order, event.entity, event.worth, event.confidence, is_over, None if is_over else valid_to
        )
        self.facts[event.fact_id] = fact
        return entity.count(fact, 1)

    def retire_due(self, now: float) -> None:
        for fact_id, fact in self.facts.items():
            if fact.valid_to is not None and fact.valid_to <= now:
                self.entities[fact.entity].count(fact, -1)
                self.facts[fact_id] = fact._replace(retired=True, valid_to=None)
