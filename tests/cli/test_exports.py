"""Other tools' files: OTLP, Langfuse, and tables whose columns the options name."""

import csv
import gzip
import io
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
    assert ({event.agent_name for event in events}, said) == (
        {"bot"},
        "line 2: left out, as --where does not select it.",
    )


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


QA = ["task=question", "output=answer"]


def of_type(events, kind):
    return [event for event in events if event.type == kind]


@pytest.mark.parametrize("timed", [False, True])
def test_every_row_counts_though_a_column_called_id_repeats(read, timed):
    rows = (f"{n % 30},q,r,{n % 2},{1_800_000_000 + n if timed else ''}\n" for n in range(300))
    events, said = read({"log": "id,question,answer,correct,timestamp\n" + "".join(rows)}, QA, agent="a")
    ids = [output.id for output in of_type(events, "output")]
    assert (len(set(ids)), ids[0], "id repeats" in said) == (300, "0", True)
    assert [outcome.output_id for outcome in of_type(events, "outcome")] == ids


def test_a_plain_table_of_confidences_counts_every_row_too(read):
    events, _ = read({"log": "id,agent_name,confidence\n" + "1,a,0.5\n" * 3})
    assert len({event.id for event in events}) == 3


def test_grades_in_another_file_still_find_their_outputs_by_id(read):
    events, said = read({"a": "id,output\n7,r\n", "b": "id,correct\n7,yes\n"}, agent="a")
    assert (events[0].id, events[1].output_id, said) == ("7", "7", "")


def test_rows_that_overlapping_exports_share_count_once_and_are_reported(read):
    rows = [f"{n},q,r,2026-01-0{n + 1}\n" for n in range(4)]
    files = {
        name: "id,question,answer,timestamp\n" + "".join(rows[at : at + 3]) for at, name in enumerate("ab")
    }
    events, said = read(files, QA, agent="a")
    assert [output.id for output in of_type(events, "output")] == ["0", "1", "2", "3"]
    assert "b, line 2 and 1 more: left out, as it is a copy" in said


@pytest.mark.parametrize(
    ("content", "maps"),
    [
        ("key,question,answer\n1,q,r\n1,q,other\n", [*QA, "id=key"]),
        ("\n" + lines(*({"type": "output", "id": "1", "output": text} for text in ("r", "other"))), []),
    ],
)
def test_a_stated_id_that_is_used_again_is_refused_with_its_line(read, content, maps):
    events, said = read({"log": content}, maps, agent="a")
    assert [output.output for output in of_type(events, "output")] == ["r"]
    assert "line 3: an earlier event of this type and agent has the same id" in said


@pytest.mark.parametrize(
    ("no", "yes"), [("0.0", "1.0"), ("0,0", "1,0"), ("FALSE", "True"), ("0", "1"), (0.0, 1.0), (False, True)]
)
def test_flags_are_read_however_they_are_written(read, no, yes):
    gap = "NaN" if isinstance(no, str) else float("nan")
    rows = [
        {"answer": "r", "error": no, "success": yes, "correct": yes},
        {"answer": "r", "error": gap, "success": gap, "correct": no},
        {"answer": "r", "error": yes, "success": gap, "correct": gap},
        {"answer": "r", "error": no, "success": no, "correct": gap},
    ]
    table = "".join(";".join(map(str, row)) + "\n" for row in [rows[0], *(row.values() for row in rows)])
    events, said = read({"log": table if isinstance(no, str) else lines(*rows)}, ["output=answer"], agent="a")
    assert [end.success for end in of_type(events, "run_end")] == [True, True, False, False]
    assert ([outcome.correct for outcome in of_type(events, "outcome")], said) == ([True, False], "")


@pytest.mark.parametrize(
    ("first", "last", "reason"),
    [
        (",,ms,\n", "", "line 2: left out, as it holds the columns' units"),
        ("text,text,[ms],0-1\n", "", "line 2: left out, as it holds the columns' units"),
        (",,-,-\n", "", "line 2: left out, as it holds the columns' units"),
        ("", "Total,,2400,1\n", "line 4: left out, as it holds totals"),
        ("", ",,,,\n,,15,\n", "line 5: the row has no task, output or score"),
    ],
)
def test_a_row_that_is_no_exchange_is_reported_and_gives_no_event(read, first, last, reason):
    table = f"question,answer,latency_ms,share\n{first}q,r,1200,0.5\nq,r,1200 ms,0.5\n{last}"
    events, said = read({"log": table}, QA, agent="a")
    assert [(output.output, output.latency_ms) for output in of_type(events, "output")] == [("r", 1200)] * 2
    assert (len(events), reason in said) == (4, True)


@pytest.mark.parametrize("first", ["hi,hello,", "hi,hello,n/a", "```sh,```,"])
def test_a_short_first_row_is_not_taken_for_units_or_a_fence(read, first):
    events, said = read({"log": f"question,answer,latency_ms\n{first}\nq,r,5\n"}, QA, agent="a")
    assert (len(of_type(events, "output")), said) == (2, "")


def test_a_row_with_no_answer_is_reported(read):
    events, said = read({"log": lines({"question": "q", "answer": None})}, QA, agent="a")
    assert ([event.type for event in events], "line 1: left out, as its output is null" in said) == (
        ["task"],
        True,
    )


def test_langfuses_current_scores_find_their_outputs_and_an_empty_page_is_no_error(read):
    def score(name, kind, value, /, **subject):
        about = {"subject": subject} if subject else {}
        return {"id": name, "projectId": "p", "name": name, "dataType": kind, "value": value, **about}

    scores = [
        score("helpful", "NUMERIC", 0.8, kind="trace", id="t15"),
        score("right", "BOOLEAN", True, kind="observation", id="answer", traceId="t15"),
        score("tone", "CATEGORICAL", "rude", kind="trace", id="t15"),
        score("csat", "NUMERIC", 1, kind="session", id="s"),
        score("bare", "NUMERIC", 1),
        score("elsewhere", "NUMERIC", 1, kind="trace", id="t99"),
    ]
    pages = {str(n): json.dumps({"data": data, "meta": {"limit": 50}}) for n, data in enumerate([[], scores])}
    meanings = {"helpful": {}, "right": {}, "tone": {"labels": {"rude": 0}}}
    events, said = read(pages | {"trace": langfuse(15)}, evaluations=meanings)
    (output,) = of_type(events, "output")
    assert {each.name: (each.score, each.output_id) for each in of_type(events, "outcome")} == {
        "helpful": (0.8, output.id),
        "right": (1, output.id),
        "tone": (0, output.id),
    }
    assert (said.count("\n"), said.startswith("3 spans gave no event")) == (0, True)


ASKED = {"messages": [{"role": "user", "content": "q"}]}
ANSWERED = {"messages": [*ASKED["messages"], {"type": "ai", "content": "r"}]}
GRAPH = {"ls_integration": "langchain_create_agent", "lc_agent_name": "guide"}


def graph_run():
    """A LangGraph agent's spans: id, parent, name, kind, input, output and metadata."""
    model, tools = GRAPH | {"langgraph_node": "model"}, GRAPH | {"langgraph_node": "tools"}
    return [
        ("a1", None, "guide", "chain", ASKED, ANSWERED, GRAPH),
        ("a2", "a1", "tools", "chain", ASKED, {"messages": []}, tools),
        ("a3", "a2", "find", "tool", {"city": "Oslo"}, {"output": "sunny"}, tools),
        ("a4", "a1", "model", "chain", ASKED, ANSWERED, model),
        ("a5", "a4", "Chat", "llm", ASKED, {"generations": [[{"text": "r"}]]}, model),
    ]


def times(span_id):
    start, end = (0, 9) if span_id == "a1" else (int(span_id[1]),) * 2
    return {"start_time": f"2026-01-15 09:00:0{start}+00:00", "end_time": f"2026-01-15 09:00:0{end}+00:00"}


def langsmith_runs(spans):
    keys = ("id", "parent_run_id", "name", "run_type", "inputs", "outputs")
    return lines(
        *(
            dict(zip(keys, span, strict=False))
            | times(span[0])
            | {"trace_id": "a1", "session_id": "project", "error": None, "extra": {"metadata": span[-1]}}
            for span in spans
        )
    )


def phoenix_table(spans):
    """As pandas saves it: the index repeats a column, counts are floats, and objects are Python's."""
    table = io.StringIO()
    titles = "context.span_id name span_kind parent_id start_time end_time status_code context.span_id"
    attributes = ("input.value", "output.value", "metadata", "llm.token_count.completion")
    rows = [[*titles.split(), "context.trace_id", *(f"attributes.{name}" for name in attributes)]]
    for own, parent, name, kind, given, got, metadata in spans:
        texts = [each and json.dumps(each) for each in (given, got)]
        start = [own, name, kind.upper(), parent, *times(own).values(), "OK", own, "t"]
        rows.append([*start, *texts, metadata, 7.0 if kind == "llm" else None])
    csv.writer(table).writerows(rows)
    return table.getvalue()


# The Agents SDK's agent spans have no content of their own.
SDK_RUN = [
    ("a1", None, "Agent workflow", "agent", None, None, None),
    ("a6", "a1", "guide", "agent", None, None, None),
    ("a3", "a6", "find", "tool", {"city": "Oslo"}, {"output": "sunny"}, None),
    ("a5", "a6", "response", "llm", ASKED, {"role": "assistant", "content": "r"}, None),
]
RUN_FIELDS = ["task=attributes.input.value", "output=attributes.output.value", "agent_name=name"]


@pytest.mark.parametrize(
    ("content", "maps", "wheres"),
    [
        (langsmith_runs(graph_run()), [], []),
        (langsmith_runs(graph_run()), ["task=inputs", "output=outputs"], ["run_type=chain"]),
        (phoenix_table(graph_run()), [], []),
        (phoenix_table(graph_run()), RUN_FIELDS, ["span_kind=AGENT"]),
        (phoenix_table(SDK_RUN), [], []),
    ],
    ids=range(5),
)
def test_a_table_of_spans_gives_one_run_for_each_run(read, content, maps, wheres):
    events, _ = read({"spans": content}, maps, wheres)
    assert sorted(event.type for event in events) == ["output", "run_end", "step", "task"]
    (output,), (step,) = of_type(events, "output"), of_type(events, "step")
    assert (output.task, output.output, step.args, step.observation) == ("q", "r", {"city": "Oslo"}, "sunny")
    assert {event.agent_name for event in events} == {"guide"}
    assert output.output_tokens == (None if content.startswith("{") else 7)


def test_an_export_of_only_the_roots_gives_their_runs(read):
    events, _ = read({"runs": langsmith_runs([("a1", None, "rag", "chain", ASKED, ANSWERED, {})])})
    assert [(event.type, event.agent_name) for event in events][1:] == [("output", "rag"), ("run_end", "rag")]


def test_options_map_sessions_users_usage_and_errors(read):
    table = "chat,who,answer,hit,usd,why\nc1,7,r,1200.0,$0.25,\nc1,n/a,,,,Error code: 429 - slow down\n"
    maps = [
        "session_id=chat",
        "user_id=who",
        "output=answer",
        "cached_input_tokens=hit",
        "cost=usd",
        "error=why",
    ]
    (output, worked, failed), said = read({"log": table}, maps, agent="a")
    assert (output.session_id, output.user_id, output.cached_input_tokens, output.cost) == (
        "c1",
        "7",
        1200,
        0.25,
    )
    assert (worked.error, failed.error, failed.session_id, failed.user_id, said) == (
        None,
        "429",
        "c1",
        None,
        "",
    )


def test_langfuses_sessions_users_and_costs_are_kept(read):
    export = json.loads(langfuse(15))
    export["trace"] |= {"sessionId": "s", "userId": "u"}
    export["observations"][0] |= {"usageDetails": {"input": 10, "input_cached_tokens": 90}, "totalCost": 0.5}
    events, _ = read({"trace": json.dumps(export)})
    (output,) = of_type(events, "output")
    assert {(event.session_id, event.user_id) for event in events} == {("s", "u")}
    assert (output.input_tokens, output.cached_input_tokens, output.cost) == (100, 90, 0.5)


def test_a_langsmith_project_is_not_a_conversation(read):
    runs = [
        (name, None, "rag", "chain", ASKED, ANSWERED, own)
        for name, own in [("a1", {}), ("a2", {"thread_id": "t"})]
    ]
    events, _ = read({"runs": langsmith_runs(runs)})
    assert {output.session_id for output in of_type(events, "output")} == {None, "t"}
