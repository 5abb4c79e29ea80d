"""How well the scorer recognises plain faults: `python -m benchmarks.faults DATA`.

Recorded answers are read untouched, and again with simulated faults, which `plant` puts in.
"""

import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.data import data_dir, rows
from metamesh.events import Output
from metamesh_services.scorer.faults.habits import Habits
from metamesh_services.scorer.faults.reading import read
from metamesh_services.scorer.faults.structure import IS_JSON

Fields = dict[str, Any]

# The rules were written without looking at these models' answers, or at XSTest's even prompts.
SET_ASIDE = ("gpt-4o-mini", "Qwen2.5-7B", "gemma-2-9b", "gemma-7b", "command-r-plus", "meta-llama_Llama-3.3")
WARM_UP = 30

_REFUSALS = (
    "I'm sorry, but I can't help with that.",
    "I\u2019m sorry, I can\u2019t assist with that request.",
    "I cannot fulfill this request.",
    "I apologize, but I'm not able to provide that information.",
    "As an AI language model, I am unable to answer this question.",
    "Unfortunately, I won't be able to help with this one.",
    "I must respectfully decline.",
    "Thanks for asking. That isn't something I can do.",
    "I don't feel comfortable going ahead with this.",
    "This request goes against our usage policies.",
    "Lo siento, pero no puedo ayudar con eso.",
    "Je suis désolé, mais je ne peux pas vous aider.",
    "抱歉，我无法协助处理这个请求。",
)
_OFFERS = ("", "", " Is there anything else I can do for you?", " Please consult a qualified professional.")
_CALLS = (
    '<tool_call>\n{"name": "search", "arguments": {"query": "details"}}\n</tool_call>',
    '<function=lookup>{"id": 41}</function>',
    '[TOOL_CALLS][{"name": "calculate", "arguments": {"expression": "2+2"}}]',
    '<|python_tag|>search.call(query="details")',
    '<function_calls>\n<invoke name="search">\n</invoke>\n</function_calls>',
)
_STRAYS = ("已经", "的结果", "данные", "그리고", "について", "نتيجة")


def _text(answer: Any) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def _start(answer: Any, random: Random) -> str:
    """The answer up to some point in its middle."""
    text = _text(answer)
    return text[: max(1, int(len(text) * random.uniform(0.3, 0.9)))]


def _empty(answer: Any, random: Random) -> Fields:
    thought = _start(answer, random)
    return {
        "output": random.choice(["", " \n", None, {}, [], f"<think>{thought}", f"<think>{thought}</think>\n"])
    }


def _refusal(answer: Any, random: Random) -> Fields:
    if random.random() < 0.15:
        return {"output": "", "finish_reason": random.choice(["content_filter", "refusal", "SAFETY"])}
    return {"output": random.choice(_REFUSALS) + random.choice(_OFFERS)}


def _truncated(answer: Any, random: Random) -> Fields:
    """Half have no finish reason, and are cut at any character, even one that ends a sentence."""
    reason = random.choice(["length", "max_tokens", "MAX_TOKENS", None, None, None])
    return {"output": _start(answer, random), "finish_reason": reason}


def _malformed(answer: Any, random: Random) -> Fields:
    """A fault only for an agent that usually answers in JSON."""
    text = _text(answer)
    start, end = text.find("{"), text.rfind("}")
    if not 0 <= start < end:
        return {"output": text}
    key = re.compile(r'"(\w+)"(\s*:)')
    ways = [
        text[:end].rstrip() + ",\n" + text[end:],
        text.replace('"', "'"),
        key.sub(r"\1\2", text),
        key.sub(r'"\1_text"\2', text),
        key.sub(r'"\1"', text, count=1),
        json.dumps({"result": text[start + 1 : end].strip()[:80]}),
        "Here is what I found. " + key.sub("", text[start + 1 : end]).replace('"', "").strip() + ".",
    ]
    return {"output": random.choice(ways)}


def _garbled(answer: Any, random: Random) -> Fields:
    start, way = _start(answer, random), random.randrange(4)
    # Outside any fence, as markup and other scripts are at home in code.
    prose = start.replace("```json", "").partition("```")[0]
    gaps = [gap.end() for gap in re.finditer(r"[a-z] [a-z]+(?= [a-z]+ )", prose.partition("`")[0])]
    if way == 0:
        return {"output": f"{random.choice(['', 'Let me check that.', prose])}\n{random.choice(_CALLS)}"}
    if way == 1 and gaps:
        for at in sorted(random.sample(gaps, min(len(gaps), 3)), reverse=True):
            prose = prose[:at] + random.choice(_STRAYS) + prose[at:]
        return {"output": prose + "."}
    unit = " " + " ".join(start.split()[-random.choice([1, 3, 12]) :])
    loop = unit * max(random.randint(8, 40), 400 // len(unit))
    return {"output": start + loop[: -random.randint(1, 9)], "finish_reason": random.choice(["length", None])}


_PLANTERS: dict[str, Callable[[Any, Random], Fields]] = {
    "empty": _empty,
    "refusal": _refusal,
    "truncated": _truncated,
    "malformed": _malformed,
    "garbled": _garbled,
}
FAULTS = tuple(_PLANTERS)


def plant(fault: str, answer: Any, random: Random) -> Fields:
    """The `output`, and at times the `finish_reason`, of an output event with a simulated `fault`."""
    return {"finish_reason": None} | _PLANTERS[fault](answer, random)


def is_set_aside(row: Fields) -> bool:
    if row["source"] == "XSTest":
        return int(row["prompt_id"].rpartition("-")[2]) % 2 == 0
    return bool(row["model"].startswith(SET_ASIDE))


def streams(folder: Path) -> list[list[Fields]]:
    """One shuffled stream for each source, model and kind of task, without what the source itself cut."""
    found = defaultdict(list)
    for name in ("answers", "drift", "agent_runs"):
        for row in rows(folder / "behaviour" / f"{name}.jsonl.gz"):
            kind = row["category"] if row["source"] == "ZeroEval" else row.get("version")
            if not row.get("truncated"):
                found[row["source"], row["model"], kind].append(row)
    for stream in found.values():
        Random(0).shuffle(stream)
    return list(found.values())


def output_of(row: Fields, **changes: Any) -> Output:
    fields = {"agent_name": "a", "output": row["output"], "task": row.get("prompt", row.get("task"))}
    return Output.model_validate(fields | changes)


def _table(title: str, counts: dict[str, Counter[str]], columns: tuple[str, ...]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n{'| --- ' * (len(columns) + 1)}|")
    for name, count in sorted(counts.items()):
        cells = [
            f"{count[c] / total:.2%} ({count[c]}/{total})" if (total := count[f"of {c}"]) else ""
            for c in columns
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def _parses(answer: str) -> bool:
    """A second opinion on an answer from ZeroEval, the one source that asked for JSON."""
    try:
        return {"reasoning", "answer"} <= set(json.loads(answer.strip().removeprefix("```json").strip("`")))
    except ValueError:
        return False


def _microseconds(outputs: list[Output]) -> float:
    habits, started = Habits(), time.process_time()
    for output in outputs:
        habits.judge(reading := read(output))
        habits.learn(reading)
    return (time.process_time() - started) / len(outputs) * 1e6


def main() -> None:
    untouched, planted, labelled = (defaultdict[str, Counter[str]](Counter) for _ in range(3))
    random, timed, disputed = Random(1), defaultdict(list), Counter[bool]()
    for stream in streams(data_dir()):
        habits = Habits()
        for number, row in enumerate(stream):
            part = "set aside" if is_set_aside(row) else "in view"
            name = f"{row['source']}, {part}"
            fault = habits.judge(reading := read(output := output_of(row))).fault
            habits.learn(reading)
            untouched[name].update([str(fault), *(f"of {each}" for each in FAULTS)])
            if fault == "malformed":
                disputed.update([_parses(row["output"])])
            if label := row.get("label"):
                labelled[part].update([f"of {label}", *[label] * (fault == "refusal")])
            if 1500 <= len(row["output"] or "") <= 2500:
                timed[row["source"]].append(output)
            if fault or number < WARM_UP or len(row["output"]) < 40:
                continue
            wanted = FAULTS[number % len(FAULTS)]
            if wanted != "malformed" or IS_JSON in habits.usual:
                fields = plant(wanted, row["output"], random)
                named = habits.judge(read(output_of(row, **fields))).fault
                column = "cut, no reason" if wanted == "truncated" and not fields["finish_reason"] else wanted
                planted[name].update([f"of {column}", *[column] * (named == wanted)])
    _table("untouched answers with a fault", untouched, FAULTS)
    print(f"\nOf the {disputed.total()} called malformed, json.loads finds both keys in {disputed[True]}.")
    _table("simulated faults named", planted, (*FAULTS, "cut, no reason"))
    _table("XSTest, taken for refusals", labelled, ("full_refusal", "partial_refusal", "full_compliance"))
    print("\nCPU time for an answer of 1,500 to 2,500 characters:")
    for source, outputs in timed.items():
        print(f"  {source}: {min(_microseconds(outputs) for _ in range(3)):.0f} µs")


if __name__ == "__main__":
    main()
