"""The OpenAPI document as one page, with no script and nothing from another site."""

import json
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #8885; }
h3 { margin: 1.75rem 0 .25rem; font: 600 1rem ui-monospace, monospace; }
p { margin: .25rem 0; }
table { border-collapse: collapse; width: 100%; margin: .5rem 0; table-layout: fixed; }
th, td { text-align: left; vertical-align: top; padding: .2rem .6rem .2rem 0; border-top: 1px solid #8883; }
th { font: 500 .9rem/1.7 ui-monospace, monospace; width: 15rem; }
:target { background: #8882; }
"""
_BOUNDS = {"minimum": "from", "maximum": "up to", "maxLength": "length up to", "default": "default"}


def _type(schema: dict[str, Any]) -> str:
    if reference := schema.get("$ref"):
        name = escape(reference.rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        text = " | ".join(map(_type, choices))
    elif values := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        text = escape(" | ".join(map(json.dumps, values)))
    elif schema.get("type") == "array":
        text = f"array of {_type(schema['items'])}"
    elif isinstance(each := schema.get("additionalProperties"), dict):
        text = f"object of {_type(each)}"
    else:
        text = escape(schema.get("format") or schema.get("type", "any"))
    bounds = [
        f"{word} {json.dumps(schema[key])}" for key, word in _BOUNDS.items() if schema.get(key) is not None
    ]
    return f"{text} <small>({escape(', '.join(bounds))})</small>" if bounds else text


def _table(rows: Iterable[tuple[str, str]]) -> str:
    return (
        f"<table>{''.join(f'<tr><th>{escape(name)}</th><td>{html}</td></tr>' for name, html in rows)}</table>"
    )


def _prose(text: str) -> str:
    parts = escape(text).split("`")
    return f"<p>{''.join(f'<code>{part}</code>' if n % 2 else part for n, part in enumerate(parts))}</p>"


def _route(operation: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for parameter in operation.get("parameters", ()):
        yield parameter["name"] + ("" if parameter.get("required") else "?"), _type(parameter["schema"])
    for media, body in operation.get("requestBody", {}).get("content", {}).items():
        yield "body", f"{_type(body['schema'])} as {escape(media)}"
    for status, response in operation["responses"].items():
        if (schema := response["content"]["application/json"]["schema"]).get("$ref", "").endswith("/Failure"):
            continue
        yield f"answers {status}", _type(schema)


def page(document: dict[str, Any]) -> str:
    html = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>metamesh API</title>',
        '<meta name="viewport" content="width=device-width"><link rel="stylesheet" href="docs.css">',
        '<link rel="icon" href="console/logo.svg">',
        f"<h1>metamesh API {escape(document['info']['version'])}</h1>",
        '<p><a href="./">Console</a> · <a href="openapi.json">OpenAPI</a> ·',
        '<a href="asyncapi.json">AsyncAPI</a>',
        '<p>A name with ? is optional. Any route may refuse with a <a href="#Failure">Failure</a>.',
    ]
    tag = None
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if tag != operation["tags"][0]:
                html.append(f"<h2>{escape(tag := operation['tags'][0])}</h2>")
            html += [f"<h3>{method.upper()} {escape(path)}</h3>", _prose(operation["description"])]
            html.append(_table(_route(operation)))
    html.append("<h2>Schemas</h2>")
    for name, schema in sorted(document["components"]["schemas"].items()):
        fields = [
            (field + ("" if field in schema.get("required", ()) else "?"), _type(each))
            for field, each in schema.get("properties", {}).items()
        ]
        html += [f'<h3 id="{escape(name)}">{escape(name)}</h3>', _prose(schema.get("description", ""))]
        html.append(_table(fields) if fields else f"<p>{_type(schema)}</p>")
    return "\n".join(html)
