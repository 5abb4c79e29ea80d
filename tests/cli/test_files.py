import gzip
import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh.runtime.settings import Limits
from metamesh_services.cli.files import text
from metamesh_services.cli.files.events import Format, Row, read_events
from metamesh_services.cli.files.text import FileError
from metamesh_services.cli.files.traces import Traces
from metamesh_services.gateway.rows import events as posted
from metamesh_services.gateway.rows.record import Refused

EVENTS = [
    {"type": "confidence", "agent_name": "béta, inc", "confidence": 0.9},
    {"type": "confidence", "agent_name": "b", "confidence": 0.25},
]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)
TABLE = 'agent_name,confidence\n"béta, inc",0.9\nb,0.25\n'


def read(data, **form):
    data = data.encode() if isinstance(data, str) else data
    form = Format(**form)
    return list(read_events(io.BytesIO(data), form, Traces(form.gateway, None), lambda note: None))


def values(rows):
    return [(row.event.agent_name, row.event.confidence) if isinstance(row, Row) else row for row in rows]


@pytest.mark.parametrize(
    "data",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\n", "\r"),
        f"```json\n// export\n{LINES}```",
        LINES.encode("utf-16"),
        LINES.encode("utf-16-be"),
        gzip.compress(LINES.encode(), mtime=0),
        LINES.replace("0.9", '"90%"').replace("é", "e\u0301"),
        json.dumps(EVENTS),
        json.dumps(EVENTS, indent=2),
        json.dumps(EVENTS)[:-1] + ",]",
        "\n".join(json.dumps(event, indent=2) for event in EVENTS),
        json.dumps([{"agent_name": e["agent_name"], "confidence": e["confidence"]} for e in EVENTS]),
        TABLE,
        TABLE.replace("0.25", "0.25\n```"),
        TABLE + TABLE.splitlines()[0],
        "\ufeffsep=;\r\nWeekly export\r\n\r\nAgent Name ;Confidence;\r\nbéta, inc;0,9;\r\n;;\r\nb;25 %;\r\n",
        "confidence\tagentName\tnote\n9e-1\tbéta, inc\t\n0.25\tb\tx",
    ],
    ids=range(18),
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(data):
    assert values(read(data)) == [("béta, inc", 0.9), ("b", 0.25)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"not json", "not JSON"),
        (b"[1]", "expected a JSON object"),
        (b'{"agent_name": "a", "confidence": 1}', "type is missing"),
        (b'{"type": "mood", "agent_name": "a"}', "'mood' is not accepted"),
        (b'{"type": "confidence", "confidence": 1}', "agent_name: Field required"),
        (b'{"type": "confidence", "agent_name": "a", "confidence": NaN}', "confidence:"),
        (b'{"type": "confidence", "agent_name": "a", "confidence": true}', "not true or false"),
        (b'{"type": "confidence", "agent_name": "a", "confidence": 85}', "less than or equal to 1"),
        (b'{"type": "task", "agent_name": "\xe9", "text": ""}', "not UTF-8"),
        (b'{"type": "task", "agent_name": "\\ud800", "text": ""}', "surrogate"),
        (b'{"x": ' + b"[" * 5000 + b"]" * 5000 + b"}", "nested"),
        (b'{"text": "' + b"x" * 200_000 + b'"}', "longer than the limit"),
    ],
    ids=range(12),
)
def test_a_bad_row_is_refused_with_its_line_and_cause_and_the_rest_goes_on(row, cause):
    first, second = LINES.encode().splitlines()
    before, refused, after = read(b"\n".join([first, b"", row, second]), limits=Limits(event_bytes=20_000))
    assert (type(before), refused.line, after.line) == (Row, 3, 4)
    assert cause in refused.reason


def test_a_bad_element_of_an_array_costs_only_itself():
    first, second = LINES.splitlines()
    rows = read(f'[\n{first},\n{{"type": oops}},\n7,\n{second}\n]')
    assert [(type(row), row.line) for row in rows] == [(Row, 2), (Refused, 3), (Refused, 4), (Row, 5)]


def test_an_array_that_is_cut_short_says_so():
    assert "ends before" in read(json.dumps(EVENTS)[:-9])[-1].reason


def test_an_unquoted_decimal_comma_is_not_read_as_zero():
    (refused,) = read("agent_name,confidence\na,0,85\n")
    assert "3 cells under 2 columns" in refused.reason


def test_an_empty_confidence_is_null_and_not_zero():
    assert values(read("agent_name,confidence\na,\n")) == [("a", None)]


def test_a_stray_quote_names_the_lines_that_it_took():
    (refused,) = read('agent_name,confidence\n"a,1\nb,1\n')
    assert refused == Refused(2, "a quote opens here and takes in the lines up to 3")


def test_a_table_holds_any_type_of_event_with_json_in_its_cells():
    (row,) = read('type,agent_name,run_id,tool,args,error\nStep,a,7,ls,"{""all"": true}",FALSE\n')
    assert (row.event.args, row.event.error, row.event.run_id) == ({"all": True}, False, "7")


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-01-15T09:30:00Z",
        "2026-01-15 09:30",
        "2026-01-15T15:00:00+0530",
        "2026/01/15 09:30:00",
        "15.01.2026 09:30",
        "15/01/2026 09:30",
        "1/15/26 9:30 AM",
        "Jan 15, 2026 4:30am EST",
        "Thu Jan 15 2026 10:30:00 GMT+0100 (Central European Standard Time)",
        "20260115093000",
        "1768469400",
        "1768469400000",
        "46037,395833333",
        "15 Jan 2026 18:30 JST",
        "15 Jan 2026 1:30 PST",
        "15 Jan 2026 11:30 CEST",
    ],
)
def test_the_usual_spellings_of_a_date_are_one_instant(spelling):
    (row,) = read(f"agent_name;confidence;timestamp\na;1;{spelling}\n")
    assert row.event.timestamp == datetime(2026, 1, 15, 9, 30, tzinfo=UTC)


def test_a_date_that_could_be_two_days_is_refused_until_the_order_is_known():
    data = "agent_name,confidence,date\na,1,01/02/2026\na,1,13/02/2026\na,1,01/03/2026\n"
    refused, _, learned = read(data)
    assert "--day-first" in refused.reason
    assert (learned.event.timestamp.month, read(data, day_first=True)[0].event.timestamp.month) == (3, 2)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\x03\x04 workbook", "save it as CSV"),
        (b"name,score\na,1\n", "column agent_name"),
        ("agent_name,größe\na,1\n".encode("cp1252"), "--encoding"),
        ("名前,回答\na,1\n".encode("cp932"), "--encoding"),
        (b"agent_name,confidence,confidence\na,1,0\n", "two columns are named confidence"),
        (gzip.compress(LINES.encode() * 99, mtime=0)[:-20], "cut short"),
    ],
    ids=["workbook", "columns", "header", "titles", "twice", "gzip"],
)
def test_a_file_that_cannot_be_read_says_why(data, cause):
    with pytest.raises(FileError, match=cause):
        read(data)


@pytest.mark.parametrize("zone", ["IST", "CST", "XYZ"])
def test_a_zone_with_no_one_meaning_is_refused(zone):
    assert "unclear" in read(f"agent_name;confidence;date\na;1;15 Jan 2026 9:30 {zone}")[0].reason


def test_a_clock_that_starts_at_zero_is_not_taken_for_serial_dates():
    rows = read("agent_name,confidence,time\na,1,0\na,1,46095.4\n")
    assert [row.event.timestamp.timestamp() for row in rows] == [0, 46095.4]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("サポート", "cp932"), ("бот", "cp1251"), ("客服", "gbk"), ("Größe", "cp1252"), ("“x” – €5", "cp1252")],
)
def test_a_name_that_is_not_utf8_is_refused_until_its_encoding_is_named(name, encoding):
    data = f"agent_name,confidence\n{name},1\n".encode(encoding)
    assert "--encoding" in read(data)[0].reason
    assert values(read(data, encoding=encoding)) == [(name, 1)]


def test_a_table_of_events_takes_flags_as_pandas_writes_them():
    step, failed, outcome = read(
        "type,agent_name,run_id,tool,error,output_id,correct\n"
        "step,a,r,ls,0.0,,\nstep,a,r,ls,1.0,,\noutcome,a,,,,o,1.0\n"
    )
    assert (step.event.error, failed.event.error, outcome.event.correct) == (False, True, True)


@pytest.mark.parametrize(
    ("separator", "cell", "value"),
    [
        (",", "1,200.5", 1200.5),
        (";", "1.200,5", 1200.5),
        (",", "2.400", 2.4),
        (",", "2,400", None),
        (";", "2.400", None),
    ],
)
def test_grouped_digits_are_read_only_where_they_have_one_meaning(separator, cell, value):
    (row,) = read(f'type agent output latency_ms\noutput a r "{cell}"\n'.replace(" ", separator))
    assert row.event.latency_ms == value


def test_a_table_holds_labels_measures_and_scores_and_a_bad_one_does_not_cost_its_row():
    output, outcome = read(
        "type;agent;output;Labels.Topic;measure:cost;input_tokens;latency_ms;trace_id;name;score\n"
        "output;a;;tax;0,5;1.200;slow;;;\n"
        "outcome;a;;;;;;t;judge;80%\n"
    )
    told = output.event.model_dump(exclude_none=True, exclude={"type", "agent_name"})
    assert told == {"output": "", "labels": {"Topic": "tax"}, "measures": {"cost": 0.5}, "input_tokens": 1200}
    assert (outcome.event.trace_id, outcome.event.name, outcome.event.score) == ("t", "judge", 0.8)


def test_a_line_gives_the_same_event_from_a_file_and_over_http():
    fields = {"type": "Confidence", "agent_name": "be\u0301ta", "confidence": "90%", "protocol": "verbal"}
    line = json.dumps(fields | {"timestamp": "15 Jan 2026 9:30", "worth": "not this type's"}).encode()
    (row,), (message,) = read(line), posted.read_events(line, Limits(), 1).messages
    assert (row.body, row.event.agent_name, row.event.protocol) == (message.body, "béta", "verbal")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_broken_element_costs_only_itself_however_the_array_is_laid_out(indent):
    rows = read(
        json.dumps(
            [EVENTS[0], {"type": "oops", "x": [{"a": 1}, {"a": 2}]}, EVENTS[1]], indent=indent
        ).replace('"oops"', "oops")
    )
    assert [type(row) for row in rows] == [Row, Refused, Row]


def test_a_line_that_is_cut_short_costs_only_itself():
    first, second = LINES.splitlines()
    for end in range(1, len(first)):
        rows = read(f"{first}\n{first[:end]}\n{second}\n{second}\n")
        assert [(type(row), row.line) for row in rows] == [(Row, 1), (Refused, 2), (Row, 3), (Row, 4)]


@given(st.lists(st.text('a"\\[]{},\n#/é ')), st.sampled_from([None, 1]), st.integers(3, 9))
def test_an_array_reads_whole_wherever_its_pieces_are_cut(texts, indent, piece):
    data = json.dumps([{"type": "task", "agent_name": "a", "text": t} for t in texts], indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "PIECE", piece)
        assert [row.event.text for row in read(data)] == texts
