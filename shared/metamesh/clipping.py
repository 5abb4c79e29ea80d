"""Cutting text to a length, at its end or in its middle."""


def clip(text: str, limit: int) -> str:
    short = text if len(text) <= limit else text[: limit - 1] + "…"
    # Half of a surrogate pair cannot be written as JSON.
    return short.encode(errors="replace").decode()


def clip_middle(text: str, limit: int, gap: str = "\n[middle left out]\n") -> str:
    """Keep `limit` characters from both ends, as a task's request and an answer's result often come last."""
    half = limit // 2
    return text if len(text) <= limit else f"{text[:half]}{gap}{text[-half:]}"
