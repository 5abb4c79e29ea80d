"""What an output cost, where it does not say: its tokens at the list prices that genai-prices ships."""

from functools import lru_cache

from metamesh.events import Output

# Few enough to stay in every model's cheapest tier.
_TOKENS = 1000


@lru_cache(maxsize=1024)
def _prices(model: str) -> tuple[float, float, float] | None:
    """US dollars for one token: of input, of cached input and of output."""
    from genai_prices import Usage, calc_price

    usages = (
        Usage(input_tokens=_TOKENS),
        Usage(input_tokens=_TOKENS, cache_read_tokens=_TOKENS),
        Usage(output_tokens=_TOKENS),
    )
    # A name may have its provider in front, as in `openai:gpt-4o` or `openai/gpt-4o`.
    for name in dict.fromkeys((model, model.partition(":")[2], model.rpartition("/")[2])):
        try:
            fresh, cached, written = (float(calc_price(each, name).total_price) / _TOKENS for each in usages)
        except LookupError:
            continue
        return fresh, cached, written
    return None


def cost_of(output: Output) -> float | None:
    if output.cost is not None or output.input_tokens is None:
        return output.cost
    if not (output.model and (prices := _prices(output.model))):
        return None
    cached = min(output.cached_input_tokens or 0, output.input_tokens)
    tokens = output.input_tokens - cached, cached, output.output_tokens or 0
    return round(sum(count * price for count, price in zip(tokens, prices, strict=True)), 9)
