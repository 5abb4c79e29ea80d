"""The reasoning that some models write ahead of their answer."""

import re

_TAGS = ("think", "thinking", "reasoning", "thought", "seed:think")
_OPENERS = (*(f"<{tag}>" for tag in _TAGS), "[THINK]", "◁think▷", "<|channel|>analysis")
_CLOSERS = (*(f"</{tag}>" for tag in _TAGS), "[/THINK]", "◁/think▷", "<|channel|>final<|message|>")
NO_ANSWER = "the output ends within its reasoning, or has nothing after it"

_INDENT = re.compile(r"\s{0,200}")


def without_reasoning(text: str) -> str:
    """What follows the reasoning, which is nothing if the reasoning never ends."""
    indent = _INDENT.match(text)
    if text.startswith(_OPENERS, indent.end() if indent else 0):
        ends = [at + len(closer) for closer in _CLOSERS if (at := text.rfind(closer)) >= 0]
        return text[max(ends) :] if ends else ""
    # Some chat templates put the opening tag in the prompt.
    before, _, after = text.rpartition("</think>")
    return text if before.endswith("`") and after.startswith("`") else after


def is_only_reasoning(output: object) -> bool:
    return isinstance(output, str) and not without_reasoning(output).strip() and bool(output.strip())
