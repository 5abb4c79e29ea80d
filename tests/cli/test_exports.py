"""Other tools' files: OTLP, Langfuse, and tables whose columns the options name."""

import gzip
import json

import pytest

from metamesh.runtime.errors import StartError
from metamesh_services.cli import intake as intake_module
from metamesh_services.cli.files.columns import Columns
from metamesh_services.cli.files.events import Format
from metamesh_services.cli.intake import Intake
from metamesh_services.gateway.settings import GatewaySettings
from metamesh_services.gateway.traces import otlp
from tests.gateway.test_otlp import KIND, logs, request, span

CALL = request(span(2, {KIND: "LLM", "input.value": "q"}, 1))
AGENT = request(span(1, {KIND: "AGENT", "agent.name": "a"}))
CHOICE = logs(2, ("gen_ai.choice", {"message": '{"content": "r"}'}))


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The events of a folder or a file, and what was said about it."""

    def read(files, maps=(), wheres=(), agent=None, **gateway):
        said = []
        monkeypatch.setattr(intake_module, "say", lambda *parts, to: said.append(" ".join(map(str, parts))))
        (folder := tmp_path / "logs").mkdir(exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        form = Format(columns=Columns.from_options(maps, wheres, agent), gateway=GatewaySettings(**gateway))
        intake = Intake([str(folder / next(iter(files)) if len(files) == 1 else folder)], form)
        return [row.event for row in intake.rows()], "\n".join(said)

    return read


def protobuf(document):
    signal = "logs" if "resourceLogs" in document else "traces"
    return otlp.parse(signal, json.dumps(document).encode(), is_json=True).SerializeToString()


def framed(*documents):
    return b"".join(len(body).to_bytes(4) + body for body in map(protobuf, documents))


def lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


@pytest.mark.parametrize(
    "files",
    [
        {"all": lines(AGENT, CHOICE, {"resourceMetrics": []}, CALL)},
        {"all": json.dumps([CALL, AGENT, CHOICE], indent=2)},
        {"all": framed(CALL, AGENT, CHOICE)},
        {"1": gzip.compress(protobuf(AGENT)), "2": protobuf(CHOICE), "3": lines(CALL), ".hidden": "x"},
    ],
    ids=["lines", "array", "framed", "folder"],
)
def test_otlp_is_read_in_any_encoding_and_order(read, files):
    (task, output, end), said = read(files)
    assert (task.text, output.output, output.agent_name, end.success, said) == ("q", "r", "a", True, "")


def test_spans_that_give_nothing_are_explained(read):
    events, said = read({"web": lines(request(span(1, {"http.route": "/"})))})
    assert (events, "no agent, model call or tool" in said, "no span gave an event" in said) == (
        [],
        True,
        True,
    )


def langfuse(day, **scores):
    def observation(name, kind, parent, second, **content):
        times = {
            "startTime": f"2026-01-{day}T09:00:0{second}Z",
            "endTime": f"2026-01-{day}T09:00:0{second + 1}Z",
        }
        return {"id": name, "name": name, "type": kind, "parentObservationId": parent, **times, **content}

    reply = json.dumps({"role": "assistant", "content": f"r{day}"})
    trace = {"id": f"t{day}", "name": "helpdesk", "input": json.dumps(json.dumps({"question": "q"}))}
    trace["scores"] = [
        {"name": name, "value": value, "dataType": "NUMERIC", "timestamp": f"2026-01-{day}T10:00:00Z"}
        for name, value in scores.items()
    ]
    observations = [
        observation("answer", "GENERATION", "app", 3, input="q", output=reply, usageDetails={"output": 5}),
        observation("find", "TOOL", "app", 1, input='{"id": 7}', level="ERROR", statusMessage="down"),
        observation("app", "SPAN", None, 0),
    ]
    return json.dumps({"trace": trace, "observations": observations})


def test_a_folder_of_langfuse_exports_is_read_oldest_first_with_its_scores(read):
    files = {"a": langfuse(16, stars=4, length=80), "b": langfuse(15, hallucination=0.25), "c": "Read me."}
    events, said = read(files, evaluations={"stars": {"worst": 1, "best": 5}})
    assert [event.type for event in events] == ["step", "task", "output", "run_end", "outcome"] * 2
    step, _, output, end, assumed = events[:5]
    assert (step.tool, step.args, step.error, step.run_id) == ("find", {"id": 7}, "down", end.run_id)
    assert (output.agent_name, output.output, output.output_tokens) == ("helpdesk", "r15", 5)
    assert (assumed.output_id, assumed.score, assumed.correct) == (output.id, 0.75, None)
    assert (events[-1].name, events[-1].score, events[-1].correct) == ("stars", 0.75, True)
    assert all(words in said for words in ("lower was taken as better", "'length'", "c: it is not JSON"))


def langsmith(day, **more):
    run = {"id": f"r{day}", "run_type": "chain", "name": "graph", "error": None, "extra": {"topic": "tax"}}
    times = {"start_time": f"2026-01-{day}T09:00:00", "end_time": f"2026-01-{day}T09:00:02"}
    said = {
        "inputs": {"messages": [["user", "q"]]},
        "outputs": {"messages": [{"type": "ai", "content": "r"}]},
    }
    return run | times | said | more


RUNS = lines(
    langsmith(17, outputs=None, error="boom"), langsmith(16, run_type="llm"), langsmith(15, judge=0.5)
)


def test_options_map_any_json_lines(read):
    maps = ["task=inputs", "output=outputs", "labels.topic=extra.topic", "score=judge"]
    events, said = read({"runs": RUNS}, maps, ["run_type=chain"], "bot")
    assert [event.type for event in events] == ["task", "output", "outcome", "run_end", "task", "run_end"]
    output, outcome = events[1:3]
    assert (output.task, output.output, output.latency_ms, output.labels) == (
        "q",
        "r",
        2000,
        {"topic": "tax"},
    )
    assert (outcome.output_id, outcome.name, outcome.score, events[-1].success) == (
        "r15",
        "judge",
        0.5,
        False,
    )
    assert ({event.agent_name for event in events}, said) == ({"bot"}, "")


def test_options_map_any_table(read):
    table = "Export\nSpan Name;attributes.output.value;Status;Right;Sure\nbot;;OK;no;0,5\nbot;;ERROR;;\n"
    maps = [
        "agent=Span Name",
        "output=attributes.output.value",
        "success=status",
        "correct=Right",
        "confidence=Sure",
    ]
    (output, confidence, outcome, worked, failed), _ = read({"spans": table}, maps)
    assert (output.agent_name, output.output, confidence.confidence) == ("bot", "", 0.5)
    assert (outcome.correct, worked.success, failed.success) == (False, True, False)
    assert output.id == confidence.output_id == outcome.output_id


@pytest.mark.parametrize(
    ("content", "maps", "told"),
    [
        (RUNS, [], ["run_type", "--map output=outputs", "--agent"]),
        ("question,answer\nq,r\n", [], ["question, answer", "--map output=answer", "--agent"]),
        ("agent,answer\na,r\n", [], ["answer", "--map output=answer"]),
        ("agent,answer\na,r\n", ["output=anwser"], ["no row has the column anwser", "answer"]),
    ],
)
def test_a_file_that_is_not_understood_shows_its_columns_and_the_option_once(read, content, maps, told):
    events, said = read({"file": content}, maps)
    assert (events, said.count("\n"), [words for words in told if words not in said]) == ([], 0, [])


def test_a_row_that_cannot_be_written_costs_only_itself(read):
    events, said = read({"rows": lines({"q": {"x": "\ud800"}}, {"q": "fine"})}, ["task=q"], agent="a")
    assert ([event.text for event in events], "line 1" in said) == (["fine"], True)


def test_a_field_that_does_not_exist_is_refused_at_once():
    with pytest.raises(StartError, match="no field 'answer'"):
        Columns.from_options(["answer=output"], [], None)
