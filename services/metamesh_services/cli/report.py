"""`metamesh report`, and the same report as a file at the end of a replay."""

import sys
from pathlib import Path

from metamesh.runtime.errors import StartError
from metamesh.runtime.settings import Settings
from metamesh_services.cli.connection import connected
from metamesh_services.cli.terminal import err, print_json, say, text
from metamesh_services.gateway.report.assembly import build_report
from metamesh_services.gateway.report.contents import Report
from metamesh_services.gateway.report.figures import Period
from metamesh_services.gateway.report.rendering import as_html, as_markdown


def write_html(report: Report, path: Path) -> None:
    try:
        path.write_text(as_html(report), encoding="utf-8")
    except OSError as error:
        raise StartError(f"Cannot write {path}: {error.strerror}.") from None
    say(f"Wrote the report for {report.first_day} to {report.last_day} to {path}.", to=err)


async def show_report(
    settings: Settings, period: Period, agent_name: str | None, as_json: bool, html: Path | None
) -> int:
    """Return the exit status, which is 1 if a worker's part is missing."""
    async with connected(settings) as bus:
        report = await build_report(bus.ask, period, agent_name)
    if html:
        write_html(report, html)
    if as_json:
        print_json(report)
    elif not html:
        sys.stdout.buffer.write(as_markdown(report).encode())
    for error in report.unavailable.values():
        say(text(f"The report is incomplete: {error}.", "yellow"), to=err)
    return 1 if report.unavailable else 0
