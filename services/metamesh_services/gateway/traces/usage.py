"""What each convention calls a model call's tokens and cost."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from metamesh_services.gateway.traces.conventions import mapping
from metamesh_services.gateway.traces.span import RawSpan, Span

# Of each field's attributes, the first that holds a number counts.
_ATTRIBUTES = {
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "llm.token_count.prompt",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
        "llm.token_count.completion",
    ),
    "cached_input_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "ai.usage.cachedInputTokens",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cost": ("gen_ai.usage.cost", "gen_ai.cost.total_cost", "operation.cost", "llm.cost.total"),
}
_LANGFUSE_CACHED = (
    "input_cached_tokens",
    "input_cache_read",
    "cache_read_input_tokens",
    "prompt_details.cache_read",
)


def _amount(*values: Any) -> float | None:
    for value in values:
        if value is not None:
            with suppress(TypeError, ValueError, OverflowError):
                if 0 <= float(value) <= 2**53:
                    return float(value)
    return None


def _total(values: list[Any]) -> float | None:
    amounts = [amount for amount in map(_amount, values) if amount is not None]
    return sum(amounts) if amounts else None


def _in_objects(attributes: Mapping[str, Any]) -> dict[str, float | None]:
    """Langfuse and LangSmith write JSON objects. Each of Langfuse's counts leaves out the others' tokens."""
    usage = mapping(attributes.get("langfuse.observation.usage_details"))
    costs = mapping(attributes.get("langfuse.observation.cost_details"))
    inputs = _total([count for name, count in usage.items() if "input" in name])
    return {
        "input_tokens": _amount(usage.get("prompt_tokens"), inputs),
        "output_tokens": _amount(*map(usage.get, ("output", "output_tokens", "completion_tokens"))),
        "cached_input_tokens": _amount(
            *map(usage.get, _LANGFUSE_CACHED),
            mapping(usage.get("prompt_tokens_details")).get("cached_tokens"),
            mapping(attributes.get("gen_ai.usage.input_token_details")).get("cache_read"),
        ),
        "cost": _amount(costs.get("total"), _total(list(costs.values()))),
    }


def read_usage(raw: RawSpan, span: Span) -> None:
    found = raw.attributes
    for event in raw.events:
        if event.name.startswith("gen_ai.client."):
            found = event.attributes | found
    nested = _in_objects(found)
    given, made, cached, cost = (
        _amount(*map(found.get, names), nested[field]) for field, names in _ATTRIBUTES.items()
    )
    if given is not None and cached is not None and cached > given:
        # Anthropic counts cached tokens apart from the input, and some instrumentations pass that on.
        given += cached
    span.input_tokens, span.output_tokens, span.cached_input_tokens = (
        None if count is None else int(count) for count in (given, made, cached)
    )
    # Tools write 0 for a model whose price they do not know.
    span.cost = cost or None
