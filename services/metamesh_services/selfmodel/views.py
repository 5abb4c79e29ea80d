"""The rules that turn totals into coverage, freshness, trends, gaps and strengths."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from metamesh.events.base import moment
from metamesh.questions.selfmodel import Advice, Coverage, EntityRow, Freshness, Gap, Strength, Trend
from metamesh.runtime.settings import DAY
from metamesh_services.selfmodel.facts import Entity
from metamesh_services.selfmodel.tallies import TOPIC_RESOLUTION, WEEK, Tally, total

HIGH_WORTH, FAIR_WORTH = Decimal("0.7"), Decimal("0.5")
FRESHNESS: tuple[tuple[int, Freshness], ...] = ((7, "current"), (30, "recent"), (90, "aging"))
# Fewer recalls than this say nothing of a topic, for better or worse.
OFTEN = 3
GOOD_HIT_RATE = 0.6


class Known(NamedTuple):
    """An entity with the times of its oldest and newest facts."""

    entity: Entity
    oldest: float | None = None
    newest: float | None = None


def coverage(entity: Entity) -> Coverage:
    if entity.fact_count >= 10 and entity.worth.is_over(HIGH_WORTH):
        return "expert"
    if entity.fact_count >= 5 and entity.worth.is_over(FAIR_WORTH):
        return "familiar"
    if entity.fact_count >= 2:
        return "aware"
    return "minimal" if entity.fact_count else "blind"


def freshness(newest: float | None, now: float) -> Freshness:
    age = math.inf if newest is None else now - newest
    return next((name for days, name in FRESHNESS if age <= days * DAY), "stale")


def entity_row(name: str, known: Known, now: float) -> EntityRow:
    entity, oldest, newest = known
    return EntityRow(
        entity=name,
        kind=entity.kind,
        coverage=coverage(entity),
        freshness=freshness(newest, now),
        fact_count=entity.fact_count,
        avg_worth=entity.worth.value,
        avg_confidence=entity.confidence.value,
        newest_fact=None if newest is None else moment(newest),
        oldest_fact=None if oldest is None else moment(oldest),
        declarations=entity.declarations,
    )


def advice(row: EntityRow) -> Advice:
    if row.coverage == "blind":
        return "ask"
    solid = row.coverage in ("expert", "familiar") and row.freshness in ("current", "recent")
    return "trust_recall" if solid else "verify"


def _tidy(value: float) -> float | None:
    return round(value, 12) if math.isfinite(value) else None


def _trend(*weeks: tuple[float, int]) -> Trend:
    current, previous = (amount / count if count else math.nan for amount, count in weeks)
    return Trend(current=_tidy(current), previous=_tidy(previous), delta=_tidy(current - previous))


def _rate_and_mean(tallies: Sequence[Tally], now: float) -> tuple[Trend, Trend]:
    weeks = (
        total(tally for tally in tallies if now - tally.time <= WEEK),
        total(tally for tally in tallies if WEEK < now - tally.time <= 2 * WEEK),
    )
    return (
        _trend(*((week.successes, week.attempts) for week in weeks)),
        _trend(*((week.total, week.measured) for week in weeks)),
    )


def trends(recalls: Sequence[Tally], runs: Sequence[Tally], now: float) -> dict[str, Trend]:
    (hit_rate, latency), (success_rate, quality) = _rate_and_mean(recalls, now), _rate_and_mean(runs, now)
    return {
        "recall_hit_rate": hit_rate,
        "avg_recall_latency": latency,
        "session_collapse_quality": quality,
        "strategy_success_rate": success_rate,
    }


def often_recalled(topics: Mapping[str, Sequence[Tally]], now: float) -> dict[str, Tally]:
    totals = {
        topic: total(tally for tally in tallies if now - tally.time <= TOPIC_RESOLUTION.life)
        for topic, tallies in topics.items()
    }
    return {topic: recalls for topic, recalls in totals.items() if recalls.attempts >= OFTEN}


def succeeds(recalls: Tally) -> bool:
    return recalls.successes / recalls.attempts >= GOOD_HIT_RATE


def gaps(often: Mapping[str, Tally], limit: int) -> list[Gap]:
    """Most misses first."""
    failing = sorted((r.successes - r.attempts, topic) for topic, r in often.items() if not succeeds(r))
    found = []
    for _, topic in failing[:limit]:
        attempts = often[topic].attempts
        rate = often[topic].successes / attempts
        found.append(
            Gap(
                topic=topic,
                recall_attempts=attempts,
                hit_rate=rate,
                suggested_action=(
                    "wait_for_data" if attempts < 5 else "ask_user" if rate < 0.3 else "search_codebase"
                ),
            )
        )
    return found


def strengths(succeeding: Mapping[str, Entity], limit: int) -> list[Strength]:
    """Highest worth first."""
    found = [
        Strength(topic=topic, avg_worth=entity.worth.value or 0.0, fact_count=entity.fact_count)
        for topic, entity in succeeding.items()
        if entity.worth.is_over(HIGH_WORTH)
    ]
    return sorted(found, key=lambda row: (-row.avg_worth, -row.fact_count, row.topic))[:limit]
