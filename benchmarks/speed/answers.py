"""Answers of 1 to 2 KB with their tasks, in pools that each stand for one model on one kind of work."""

import json
import random
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from benchmarks.data import rows

SHORTEST, LONGEST = 1000, 2000
# With fewer, an agent would keep repeating itself.
POOL = 100

# A task, if it is known, and its answer.
Pool = list[tuple[str | None, str]]

_TEXT = (
    "the of and to in is that for it with as on be this by are from which each value first then number "
    "result order total customer account payment second because after between request function list check"
)
_WORDS = _TEXT.split()


def recorded(data: Path) -> list[Pool]:
    """Maths, reasoning about code, and open-ended chats."""
    pools: dict[tuple[str, str], Pool] = defaultdict(list)
    for row in rows(data / "behaviour" / "answers.jsonl.gz"):
        if SHORTEST <= len(row["output"]) <= LONGEST:
            task = row.get("prompt")
            pools[row["model"], row["category"] if task else ""].append((task, row["output"]))
    return [pool for pool in pools.values() if len(pool) >= POOL]


def _sentence(draw: random.Random) -> str:
    return " ".join(draw.choices(_WORDS, k=draw.randint(8, 20))).capitalize() + "."


def _sum(draw: random.Random) -> str:
    a, b = draw.randint(2, 999), draw.randint(2, 99)
    return f"{_sentence(draw)} So \\( {a}x + {b} = \\frac{{{a * b}}}{{{b}}} \\)."


def _answer(draw: random.Random, part: Callable[[random.Random], str], between: str) -> str:
    length, text = draw.randint(SHORTEST, LONGEST - 200), part(draw)
    while len(text) < length:
        text += between + part(draw)
    return text


def simulated() -> list[Pool]:
    """Prose, a list in Markdown, maths, and maths inside fenced JSON."""
    draw = random.Random(1)
    kinds: list[Callable[[], str]] = [
        lambda: _answer(draw, _sentence, " "),
        lambda: _answer(draw, lambda draw: f"- **{draw.choice(_WORDS)}**: {_sentence(draw)}", "\n"),
        lambda: _answer(draw, _sum, "\n\n"),
        lambda: (
            f"```json\n{json.dumps({'reasoning': _answer(draw, _sum, ' '), 'answer': '7'}, indent=2)}\n```"
        ),
    ]
    return [[(f"{_sentence(draw)} {_sentence(draw)}", kind()) for _ in range(2 * POOL)] for kind in kinds]
