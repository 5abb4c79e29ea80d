"""Fuzzes the file reader: any bytes give events, refused rows or a `FileError`, and nothing else."""

import io
import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(
    include=["metamesh_services.cli.files", "metamesh_services.gateway", "metamesh.events"]
):
    from metamesh.events.codec import decode
    from metamesh_services.cli.files.columns import Columns
    from metamesh_services.cli.files.events import Format, Row, read_events
    from metamesh_services.cli.files.text import FileError
    from metamesh_services.cli.files.traces import Traces

# Random bytes seldom spell a header, so most inputs continue one of these.
OPENINGS = (
    b"",
    b"agent_name,confidence,timestamp\na,0.5,",
    b"agent_name;type;run_id;tool;args;error\na;step;r;t;",
    b'[{"type":"confidence","agent_name":"a","confidence":',
    b'{"type":"fact","agent_name":"a","entity":"e","valid_to":"',
    b'{"type":"output","agent_name":"a","output":',
    b"q,a,score,error,start_time,end_time\n",
    b"span_kind,context.span_id,context.trace_id,start_time,events,attributes.llm\nLLM,s,t,",
    b'{"id":"r","trace_id":"t","parent_run_id":null,"run_type":"chain","inputs":{},"outputs":',
    b'{"trace":{"id":"t","scores":[{"name":"s","value":1}]},"observations":[{"id":"o","type":"GENERATION",',
)


def read_one(data: bytes) -> None:
    source = io.BytesIO(OPENINGS[data[0] % len(OPENINGS)] + data[1:] if data else b"")
    is_mapped = source.getvalue().startswith(b"q,a")
    form = Format(columns=Columns({"task": "q", "output": "a"}, (), "a") if is_mapped else Columns())
    traces = Traces(form.gateway, None)
    with suppress(FileError):
        for row in read_events(source, form, traces, lambda note: None):
            if isinstance(row, Row):
                decode(type(row.event), row.body)
    list(traces.events(lambda note: None))


if __name__ == "__main__":
    atheris.Setup(sys.argv, read_one)
    atheris.Fuzz()
