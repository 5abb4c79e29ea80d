"""Whether the newest attempts of a run brought nothing new."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from metamesh.events import DetectionKind
from metamesh_services.watchdog.runs.attempt import Attempt, Result
from metamesh_services.watchdog.runs.settings import RunSettings
from metamesh_services.watchdog.runs.sketch import similarity, word_count
from metamesh_services.watchdog.runs.volatile import always_varies

LONGEST_CYCLE = 10
# Shares of words in common: for a call to be a rewording, and for a result to be nearly the same.
REWORDED = 0.5
NEARLY = 0.85
# Different calls often share a result of fewer words than this, such as "0" or "[]", by chance.
TERSE = 3
# And different files or records often share one of fewer than this, such as a status.
DISTINCTIVE = 8
# Confidence that moves by no more than the first is flat, and by the second is progress.
FLAT, RISING = 0.03, 0.1

_MAY_CHANGE = (Result.DONE, Result.SILENT, Result.UNKNOWN)


class Pattern(NamedTuple):
    """The last `length` attempts are stuck."""

    kind: DetectionKind
    detector: str
    length: int
    summary: str


def _same_call(new: Attempt, old: Attempt) -> bool:
    return new.call.checksum == old.call.checksum and new.call.tool == old.call.tool


def _same_result(new: Attempt, old: Attempt) -> bool:
    """Whether `new` told the agent only what `old` had."""
    result = new.result
    if result is not old.result or result is Result.WAITING:
        return False
    if _same_call(new, old):
        # The smallest change is news when the call is the same. A bare tool name shows nothing.
        return new.gist == old.gist and bool(new.call.checksum or new.words)
    same_tool, same_target = new.call.tool == old.call.tool, new.call.target == old.call.target
    if result is Result.SILENT:
        return bool(new.call.target) and _reworded(new, old)
    if result is Result.DATA and same_tool and not same_target:
        # Records of one kind have most of their words in common, so nearly the same is not enough.
        return new.gist == old.gist and word_count(new.words) >= DISTINCTIVE
    if result in _MAY_CHANGE or (result is Result.DATA and not same_tool and _is_terse(new)):
        return False
    return new.gist == old.gist or similarity(new.words, old.words) >= NEARLY


def _reworded(new: Attempt, old: Attempt) -> bool:
    return (
        new.call.tool == old.call.tool
        and new.call.target == old.call.target
        and similarity(new.call.words, old.call.words) >= REWORDED
    )


def _is_terse(attempt: Attempt) -> bool:
    return attempt.result is not Result.FAILURE and word_count(attempt.words) < TERSE


def _needed(attempts: Sequence[Attempt], repeats: int) -> int:
    """Weaker evidence takes one attempt more."""
    last, recent = attempts[-1], attempts[-repeats:]
    if all(_same_call(last, old) for old in recent):
        return repeats
    # Another tool that gives the same data is confirming it, or handing it in.
    relayed = last.result is Result.DATA and any(
        old.call.tool != last.call.tool and _same_result(last, old) for old in recent
    )
    return repeats + (relayed or _is_terse(last))


def _periodic(attempts: Sequence[Attempt], period: int) -> int:
    """How many of the last attempts each repeat the one `period` before."""
    for count in range(len(attempts) - period):
        new, old = attempts[-1 - count], attempts[-1 - count - period]
        if not (_same_result(new, old) and _reworded(new, old)):
            return count
    return len(attempts) - period


def _since_last_change(attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    """After a wait, or a change not made before, it is right to look again, whatever the answer."""
    for position in reversed(range(len(attempts))):
        attempt = attempts[position]
        if attempt.result is Result.WAITING or (
            attempt.result in _MAY_CHANGE
            and not any(_same_result(attempt, old) for old in attempts[:position])
        ):
            return attempts[position:]
    return attempts


def _stagnation(attempts: Sequence[Attempt], repeats: int, cycling: bool) -> Pattern | None:
    attempts = _since_last_change(attempts)
    last, needed = attempts[-1], _needed(attempts, repeats)
    failed = last.result is Result.FAILURE
    ago = [i for i in range(1, len(attempts)) if _same_result(last, attempts[-1 - i])]
    if not ago:
        return None
    if ago[: needed - 1] == list(range(1, needed)):
        what = "error" if failed else "result"
        summary = f"{needed} attempts in a row gave the same {what}"
        return Pattern(DetectionKind.STAGNATION, f"same_{what}", needed, summary)
    if cycling:
        # If it goes on it is a loop, which is the better thing to tell the agent.
        return None
    stretch = attempts[-repeats - 2 :]
    seen = [
        any(_same_result(attempts[at], old) for old in attempts[:at])
        for at in range(len(attempts) - len(stretch), len(attempts))
    ]
    if all(seen[-needed:]):
        summary = f"{needed} attempts in a row gave only results that were seen before"
        return Pattern(DetectionKind.STAGNATION, "nothing_new", needed, summary)
    again = [
        i for i in ago if failed and i <= 2 * repeats and attempts[-1 - i].call.target == last.call.target
    ]
    if len(again) >= repeats:
        summary = f"The same error came {len(again) + 1} times in {again[-1] + 1} attempts"
        return Pattern(DetectionKind.STAGNATION, "same_error", again[-1] + 1, summary)
    # Over a longer stretch, one new result or a change of error does not make it progress.
    fresh = [attempt for attempt, old in zip(stretch, seen, strict=True) if not old]
    if len(stretch) == repeats + 2 and (len(fresh) < 2 or all(a.result is Result.FAILURE for a in fresh)):
        summary = f"{len(stretch)} attempts in a row gave little but errors and results that were seen before"
        return Pattern(DetectionKind.STAGNATION, "nothing_new", len(stretch), summary)
    return None


def _flat(attempts: Sequence[Attempt], settings: RunSettings) -> Pattern | None:
    """Steady high confidence is a run going well, so only low confidence counts."""
    last = attempts[-settings.repeats - 1 :]
    values = [
        a.confidence for a in last if a.confidence is not None and a.result in (Result.DATA, Result.FAILURE)
    ]
    if (
        len(values) <= settings.repeats
        or max(values) >= settings.flat_below
        or max(values) - min(values) > FLAT
    ):
        return None
    if all(_same_call(last[0], other) for other in last):
        return None
    summary = f"Confidence stayed near {values[-1]:.2f} over {len(values)} attempts"
    return Pattern(DetectionKind.STAGNATION, "flat_confidence", len(values), summary)


def _is_gaining(attempts: Sequence[Attempt]) -> bool:
    first, last = attempts[0].confidence, attempts[-1].confidence
    return (
        first is not None
        and last is not None
        and last - first >= RISING
        and attempts[-1].result is Result.DATA
    )


def _without_volatile(attempts: Sequence[Attempt], enough: int) -> list[Attempt]:
    """The attempts as they would be without the fields that have varied every time, `enough` times."""
    steady = list(attempts)
    captioned: dict[str, list[int]] = defaultdict(list)
    for at, attempt in enumerate(steady):
        if attempt.call.core:
            captioned[attempt.call.tool].append(at)
    for places in captioned.values():
        if len(places) >= enough and always_varies([steady[at].call.checksum for at in places]):
            for at in places:
                call = steady[at].call
                call = call._replace(checksum=call.core, words=call.core.to_bytes(4))
                steady[at] = replace(steady[at], call=call)
    alike: dict[tuple[str, int, int], list[int]] = defaultdict(list)
    for at, attempt in enumerate(steady):
        if attempt.frame:
            alike[attempt.call.tool, attempt.call.checksum, attempt.frame].append(at)
    for places in alike.values():
        fields = zip(*(memoryview(steady[at].fields).cast("H") for at in places), strict=False)
        if len(places) >= enough and all(len(set(each)) == 1 or always_varies(each) for each in fields):
            for at in places:
                steady[at] = replace(steady[at], gist=steady[at].frame)
    return steady


def find_pattern(attempts: Sequence[Attempt], settings: RunSettings) -> Pattern | None:
    """The pattern that ends with the last of `attempts`, if any."""
    repeats, cycling = settings.repeats, False
    attempts = _without_volatile(attempts, repeats + 1)
    for period in range(1, min(LONGEST_CYCLE + 1, len(attempts))):
        if not (count := _periodic(attempts, period)):
            continue
        if period == 1 and count + 1 >= (needed := _needed(attempts, repeats)):
            summary = f"The same call gave the same result {needed} times in a row"
            return Pattern(DetectionKind.LOOP, "repeated_call", needed, summary)
        # A long cycle need not come round as often: every step of it is evidence.
        if period > 1 and count >= (needed := max(period, min(period, 3) * (repeats - 1))):
            summary = f"A cycle of {period} calls keeps giving the same results"
            return Pattern(DetectionKind.LOOP, "cycle", needed + period, summary)
        cycling = cycling or (period > 1 and count >= repeats)
    pattern = _stagnation(attempts, repeats, cycling)
    if pattern and not _is_gaining(attempts[-pattern.length :]):
        return pattern
    return _flat(attempts, settings)
