"""Whether the newest attempts of a run brought nothing new."""

from collections.abc import Sequence
from typing import NamedTuple

from metamesh.events import DetectionKind
from metamesh_services.watchdog.runs.attempt import Attempt, Result
from metamesh_services.watchdog.runs.settings import RunSettings
from metamesh_services.watchdog.runs.sketch import similarity

LONGEST_CYCLE = 6
REWORDED = 0.5
NEARLY = 0.85
FLAT = 0.03
_EMPTY = 0


class Pattern(NamedTuple):
    """The last `length` attempts are stuck."""

    kind: DetectionKind
    detector: str
    length: int
    summary: str


def _same_call(new: Attempt, old: Attempt) -> bool:
    return new.call.tool == old.call.tool and new.call.checksum == old.call.checksum


def _same_result(new: Attempt, old: Attempt) -> bool:
    """Whether `new` told the agent only what `old` had."""
    if new.result != old.result or new.result is Result.WAITING:
        return False
    if new.result is Result.FAILURE:
        return new.gist == old.gist or (
            not _same_call(new, old) and similarity(new.words, old.words) >= NEARLY
        )
    if _same_call(new, old):
        # The smallest change is news when the call is the same. A bare tool name shows nothing.
        return new.gist == old.gist and (new.result is not Result.UNKNOWN or new.call.checksum != _EMPTY)
    if new.result is not Result.DATA:
        return False
    if new.call.tool == old.call.tool and new.call.target != old.call.target:
        return new.gist == old.gist and len(new.words) >= 24
    return new.gist == old.gist or similarity(new.words, old.words) >= NEARLY


def _repeats(new: Attempt, old: Attempt) -> bool:
    return (
        new.call.tool == old.call.tool
        and _same_result(new, old)
        and (_same_call(new, old) or similarity(new.call.words, old.call.words) >= REWORDED)
    )


def _loop(attempts: Sequence[Attempt], repeats: int) -> Pattern | None:
    for period in range(1, min(LONGEST_CYCLE, len(attempts) // repeats) + 1):
        length = period * repeats
        if all(_repeats(attempts[-i], attempts[-i - period]) for i in range(1, length - period + 1)):
            if period == 1:
                summary = f"The same call gave the same result {repeats} times in a row"
                return Pattern(DetectionKind.LOOP, "repeated_call", length, summary)
            summary = f"A cycle of {period} calls gave the same results {repeats} times"
            return Pattern(DetectionKind.LOOP, "cycle", length, summary)
    return None


def _stale(attempts: Sequence[Attempt], repeats: int) -> Pattern | None:
    last = attempts[-repeats:]
    if len(last) == repeats and all(_same_result(last[-1], old) for old in last[:-1]):
        return Pattern(DetectionKind.STAGNATION, "same_result", repeats, "same")
    return None


def find_pattern(attempts: Sequence[Attempt], settings: RunSettings) -> Pattern | None:
    """The pattern that ends with the last of `attempts`, if any."""
    return _loop(attempts, settings.repeats) or _stale(attempts, settings.repeats)
