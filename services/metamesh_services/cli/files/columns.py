"""Any other tool's table as events: which column holds what, and what one row stands for."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from metamesh.events.base import epoch
from metamesh.events.codec import EVENT_TYPES, FLEET_TYPES, BadEventError, digest
from metamesh.runtime.errors import StartError
from metamesh_services.gateway.rows.dates import Dates
from metamesh_services.gateway.rows.record import Record
from metamesh_services.gateway.rows.values import flag, number
from metamesh_services.gateway.settings import Evaluation
from metamesh_services.gateway.traces import messages
from metamesh_services.gateway.traces.reading import failure_of
from metamesh_services.gateway.traces.scores import judgement
from metamesh_services.gateway.traces.span import Score

_ALIASES = {"agent": "agent_name", "event_type": "type", "date_time": "timestamp", "datetime": "timestamp"}
_GROUPED = re.compile(r"(label|measure|score)s?[.:]\s*(.+)", re.IGNORECASE)
_COMMON = (
    "agent_name",
    "timestamp",
    "run_id",
    "trace_id",
    "session_id",
    "user_id",
    "model",
    "agent_version",
    "labels",
)
_MEASURED = (
    "latency_ms",
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cost",
    "finish_reason",
    "measures",
    "logprobs",
    "samples",
)
# A row with any of these is about something.
SUBJECTS = ("output", "task", "confidence", "correct", "score", "tool")
_FIELDS = {
    *(name for model in FLEET_TYPES.values() for name in model.model_fields),
    *("start_time", "end_time", "latency_s"),
}
_WORKED = ("true", "none", "success", "succeeded", "ok", "unset", "completed")
_FAILED = ("false", "error", "failed", "failure")
TIMES = ("timestamp", "start_time", "created_at")
_COLUMNS_SHOWN = 40


@lru_cache(maxsize=1024)
def column_name(title: str) -> str:
    """Case, spaces and punctuation do not count, but in a label's, a measure's or a score's own name."""
    if grouped := _GROUPED.fullmatch(title.strip()):
        return f"{grouped[1].lower()}s.{grouped[2]}"
    title = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", title))
    name = re.sub(r"[\W_]+", "_", title.lower()).strip("_")
    return _ALIASES.get(name, name)


def _paths(column: str) -> Iterator[tuple[str, str]]:
    """Dots may be part of a column's title, or lead into the JSON in its cells."""
    words = column.split(".")
    for end in range(len(words), 0, -1):
        yield ".".join(words[:end]), ".".join(words[end:])


def look_up(value: Any, column: str) -> Any:
    """Raises `KeyError` if there is no such column."""
    value = messages.parsed(value)
    if isinstance(value, list):
        value = {str(index): each for index, each in enumerate(value)} | ({"-1": value[-1]} if value else {})
    for title, rest in _paths(column) if isinstance(value, dict) else ():
        for key in (title, column_name(title)):
            if key in value:
                return look_up(value[key], rest) if rest else value[key]
    raise KeyError(column)


def listed(columns: Sequence[str]) -> str:
    shown = ", ".join(column[:60] for column in columns[:_COLUMNS_SHOWN])
    return shown + (", ..." if len(columns) > _COLUMNS_SHOWN else "")


def advice(columns: Sequence[str], has_agent: bool) -> str:
    def likely(*words: str) -> str:
        found = (column for word in words for column in sorted(columns, key=len) if word in column.lower())
        return next((column for column in found if re.fullmatch(r"[\w.]{1,60}", column)), "COLUMN")

    options = f"--map output={likely('output', 'answer', 'response', 'completion', 'reply')}"
    options += f" --map task={likely('input', 'question', 'prompt', 'query')}"
    if not has_agent:
        options += ", and name the agent with --agent NAME or --map agent_name=COLUMN"
    return f"Its columns are {listed(columns)}. Say what they hold, as in {options}"


def _pairs(option: str, texts: Sequence[str], form: str) -> list[tuple[str, str]]:
    pairs = [text.partition("=") for text in texts]
    if not all(left and equals for left, equals, _ in pairs):
        raise StartError(f"{option} takes {form}.")
    return [(left.strip(), right.strip()) for left, _, right in pairs]


@dataclass(frozen=True)
class Columns:
    """What the options say of a file's columns."""

    mapped: Mapping[str, str] = field(default_factory=dict)
    wanted: Sequence[tuple[str, str]] = ()
    agent: str | None = None

    @classmethod
    def from_options(cls, maps: Sequence[str], wheres: Sequence[str], agent: str | None) -> "Columns":
        mapped = {column_name(name): column for name, column in _pairs("--map", maps, "FIELD=COLUMN")}
        if unknown := [name for name in mapped if name not in _FIELDS and not _GROUPED.fullmatch(name)]:
            known = ", ".join(
                [*SUBJECTS, "id", "error", "success", *_COMMON[:-1], *_MEASURED[:6], "latency_s"]
            )
            raise StartError(
                f"--map takes FIELD=COLUMN, and there is no field {unknown[0]!r}. "
                f"The usual ones are {known}, labels.NAME, measures.NAME and scores.NAME."
            )
        return cls(mapped, _pairs("--where", wheres, "COLUMN=VALUE"), agent)

    @property
    def named(self) -> list[str]:
        return [*self.mapped.values(), *(column for column, _ in self.wanted)]

    @property
    def reads_traces(self) -> bool:
        """Whether a table of spans is read as traces. Its chains or agents are runs only within those."""
        asks_for_runs = any(value.lower() in ("chain", "agent") for _, value in self.wanted)
        of_any_run = {"task", "output", "agent_name", "success"}
        return not self.mapped or (asks_for_runs and self.mapped.keys() <= of_any_run)

    def is_header(self, titles: Sequence[str]) -> bool:
        if any(column_name(title) in titles for column in self.named for title, _ in _paths(column)):
            return True
        if self.agent and any(subject in titles for subject in SUBJECTS):
            return True
        return "agent_name" in titles and sum(map(bool, titles)) > 1

    def renamed(self, record: Record, seen: set[str]) -> Record | None:
        """None for a row that is not wanted. `seen` gains the named columns that it has."""
        found = {}
        for column in self.named:
            try:
                found[column] = look_up(record.fields, column)
            except KeyError:
                continue
            seen.add(column)
        if any(str(found.get(column, "")).lower() != value.lower() for column, value in self.wanted):
            return None
        fields = record.fields | {name: found.get(column) for name, column in self.mapped.items()}
        if self.agent:
            fields["agent_name"] = self.agent
        if "score" in self.mapped and str(fields.get("type")) not in EVENT_TYPES:
            fields[f"scores.{self.mapped['score']}"] = fields.pop("score")
        return record._replace(fields=fields)


def _latency(row: Mapping[str, Any], dates: Dates, separator: str | None) -> float | None:
    if "latency_s" in row:
        seconds = number("latency_s", str(row["latency_s"]), separator)
    elif "start_time" in row and "end_time" in row:
        seconds = epoch(dates.moment(row["end_time"])) - epoch(dates.moment(row["start_time"]))
    else:
        return None
    return None if seconds is None else round(seconds * 1000, 3)


def _has_failed(row: Mapping[str, Any]) -> bool:
    success = str(flag(row.get("success"))).lower()
    if success not in (*_WORKED, *_FAILED):
        raise BadEventError(f"success: {success[:40]!r} is neither true nor false")
    return success in _FAILED or bool(flag(row.get("error")))


def _scores(
    row: Mapping[str, Any], meanings: Mapping[str, Evaluation]
) -> Iterator[tuple[str, dict[str, Any]]]:
    for column, cell in row.items():
        if column != "score" and not column.startswith("scores."):
            continue
        name = column.removeprefix("scores.")
        meaning = meanings.get(name)
        is_label = meaning and str(cell) in meaning.labels
        value = (
            None if is_label else float(cell) if isinstance(cell, bool) else number(column, str(cell), ";")
        )
        if not meaning and value is not None and not 0 <= value <= 1:
            raise BadEventError(f"{column}: not from 0 to 1; give its range in [gateway.evaluations.{name}]")
        if fields := judgement(Score(name, value, str(cell), 0, value), meaning):
            yield name, fields


def expanded(record: Record, dates: Dates, meanings: Mapping[str, Evaluation], source: str) -> list[Record]:
    """A row with no type is one exchange: a task, its answer, and how that turned out."""
    # Only NaN, which pandas writes for a gap, differs from itself.
    row = {name: value for name, value in record.fields.items() if value not in (None, "") and value == value}
    own = str(row.get("id") or digest(source, record.line, record.fields).hex())
    if when := next(filter(None, map(row.get, TIMES)), None):
        row["timestamp"] = when
    common = {name: value for name, value in row.items() if name.partition(".")[0] in _COMMON} | {"id": own}
    failed, error, task = _has_failed(row), flag(row.get("error")), messages.question(row.get("task"))
    events: list[dict[str, Any]] = [{"type": "task", "text": task}] if task else []
    if "tool" in row:
        step: dict[str, Any] = {
            name: row[name] for name in ("tool", "args", "observation", "index") if name in row
        }
        events.append({"type": "step", "error": failed and (error or True), **step})
    reply = messages.reply(row.get("output", "" if record.fields.get("output") == "" else None))
    # A row with neither a question nor an answer is a gap in the table, not an empty answer.
    is_gap = "task" in record.fields and not row.keys() & {*SUBJECTS, "success", "error"}
    if reply.value is not None and not failed and not is_gap:
        measured = {
            "latency_ms": _latency(row, dates, record.separator),
            "finish_reason": reply.finish_reason,
        }
        measured |= {name: value for name, value in row.items() if name.partition(".")[0] in _MEASURED}
        events.append({"type": "output", "output": reply.value, "task": task, **measured})
    about = {"output_id": row.get("output_id", own)}
    if "confidence" in record.fields and not failed:
        stated: dict[str, Any] = {name: row[name] for name in ("protocol", "protocol_name") if name in row}
        events.append({"type": "confidence", "confidence": record.fields["confidence"], **about, **stated})
    if (correct := flag(row.get("correct"))) is not None:
        events.append({"type": "outcome", "correct": correct, **about})
    events += [{"id": f"{own}-{name}", **fields, **about} for name, fields in _scores(row, meanings)]
    if "tool" not in row and record.fields.keys() & {"error", "success"} and (events or failed):
        common.setdefault("run_id", own)
        why = failure_of(str(error)) if failed and not isinstance(error, bool | None) else None
        events.append({"type": "run_end", "success": not failed, "error": why})
    return [
        record._replace(
            fields={k: v for k, v in (common | event).items() if v is not None or k == "confidence"}
        )
        for event in events
    ]
