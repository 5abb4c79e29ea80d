"""Writes a report as Markdown or HTML. Whatever came from an agent stays text in both."""

import re
from functools import cache
from importlib.resources import files
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from metamesh_services.gateway.report import charts, tables
from metamesh_services.gateway.report.contents import Report

# A fleet's report charts the quality of this many of its busiest agents.
AGENTS_CHARTED = 12
_STYLES = ("base.css", "parts.css", "report.css")
# Control characters, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# What Markdown would take for emphasis, code, HTML, a link, a formula or the end of a cell.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def _visible(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _visible(text))


def _title(report: Report) -> str:
    return f"Report on {report.agent_name}" if report.agent_name else "Fleet report"


def _markdown_cell(cell: tables.Cell) -> str:
    notes = "; ".join(cell.notes)
    return _escaped(f"{cell.text} ({notes})" if cell.text and notes else cell.text or notes)


def as_markdown(report: Report) -> str:
    blocks = [f"# {_escaped(_title(report))}", tables.about(report)]
    for section in tables.sections(report):
        blocks += [f"## {section.title}", _escaped(" ".join(section.notes))]
        if section.rows:
            head = [title for title, _ in section.columns]
            rule = ["---:" if "number" in style else "---" for _, style in section.columns]
            rows = [head, rule, *(map(_markdown_cell, row) for row in section.rows)]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join(filter(None, blocks)) + "\n"


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: _visible(value) if type(value) is str else value,
    )


def as_html(report: Report, for_console: bool = False) -> str:
    """One file with no scripts and no outside resources, or `for_console` its content alone, with links."""
    folder, length = (
        files("metamesh_services.gateway") / "console" / "styles",
        report.last_day - report.first_day,
    )
    query = f"?since={length.days + 1}d" + f"&until={report.last_day}" * report.is_last_day_over
    qualities = [(each.agent_name, tables.headline(each.figures)) for each in report.agents]
    return (
        _templates()
        .get_template("content.html" if for_console else "file.html")
        .render(
            report=report,
            title=_title(report),
            sections=tables.sections(report),
            qualities=[(name, figure) for name, figure in qualities if figure][:AGENTS_CHARTED],
            tables=tables,
            charts=charts,
            for_console=for_console,
            address=lambda page, subject: f"#/{page}/{quote(subject, safe='')}{query * (page == 'report')}",
            styles="" if for_console else "".join((folder / name).read_text("utf-8") for name in _STYLES),
        )
    )
