"""Which replies are worth asking another model for."""

from metamesh import garbling
from metamesh.clipping import clip_middle
from metamesh.confidence.reasoning import without_reasoning

# Of a longer text, only this much is read, half from each end.
MAX_TEXT = 16_000
# In a finish reason, these say that the provider withheld the reply. Asking elsewhere would evade that.
_WITHHELD = ("filter", "refusal", "safety", "guardrail", "blocklist", "prohibited", "recitation")


def is_unusable(text: str, task: str | None, finish_reason: str | None) -> bool:
    """Whether it is empty, or garbled by the scorer's rules."""
    if any(word in str(finish_reason).lower() for word in _WITHHELD):
        return False
    answer = clip_middle(without_reasoning(text), MAX_TEXT, "\n").strip()
    # The rules are for prose. Whole JSON may well repeat a row, or quote a tool call.
    if answer[:1] + answer[-1:] in ("{}", "[]"):
        return False
    has_stray_script, _ = garbling.scripts(answer, task)
    return not answer or has_stray_script or garbling.leaks_call(answer) or garbling.repeats(answer, task)
