"""Every refusal is `{"error": {"code", "message"}}`, whatever raised it. OTLP's are a `Status`."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import structlog
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from prometheus_client import Counter
from pydantic_core import PydanticSerializationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from metamesh.events.base import Wire
from metamesh.questions.base import AskError
from metamesh.runtime import metrics
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.logs import describe

log = structlog.get_logger()

CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "too_large",
    415: "unsupported_media_type",
    422: "invalid",
    429: "too_many_requests",
    500: "internal",
    503: "unavailable",
}
_STATUSES = {code: status for status, code in CODES.items()}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

JSON, PROTOBUF = "application/json", "application/x-protobuf"
OTLP_PATHS = "/v1/"
_GRPC_CODES = {401: 16, 403: 7, 404: 12, 405: 12, 413: 8, 429: 8, 500: 13, 503: 14}
_INVALID_ARGUMENT = 3

_INTAKE = {"/api/metacognition/events": "events", "/v1/traces": "traces", "/v1/logs": "logs"}
_REFUSALS = (400, 413, 415, 503)
REFUSED_REQUESTS = Counter(
    "metamesh_gateway_refused_requests_total",
    "Requests with events or spans that were refused whole.",
    ["route", "status"],
)
for _labels in product(_INTAKE.values(), _REFUSALS):
    REFUSED_REQUESTS.labels(*_labels)


class Problem(Wire):
    code: str
    message: str


class Failure(Wire):
    error: Problem


def error_body(path: str, status: int, message: str) -> dict[str, Any]:
    """OTLP's is also a `Status`, whose readers ignore the `error` in it."""
    printable = message.encode(errors="replace").decode()
    body = {"error": {"code": CODES.get(status, "bad_request"), "message": printable}}
    if path.startswith(OTLP_PATHS):
        return {"code": _GRPC_CODES.get(status, _INVALID_ARGUMENT), "message": printable, **body}
    return body


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def is_protobuf(request: Request) -> bool:
    return request.scope["path"].startswith(OTLP_PATHS) and media_type(request.headers) == PROTOBUF


def _note_lost_batch(path: str, status: int, message: str) -> None:
    """An exporter drops a batch that is refused, often without a word, so the operator must hear of it."""
    if path in _INTAKE and status in _REFUSALS:
        REFUSED_REQUESTS.labels(_INTAKE[path], status).inc()
        if status != 503:
            # A parser's message may quote the body.
            reason = "the body cannot be read" if status == 400 else message
            log.warning("a request was refused", route=_INTAKE[path], status=status, reason=reason)


def refuse(request: Request, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    """OTLP wants its `Status` in the request's encoding."""
    _note_lost_batch(request.scope["path"], status, message)
    body = error_body(request.scope["path"], status, message)
    headers = {**_HEADERS.get(status, {}), **(headers or {})}
    if not is_protobuf(request):
        return JSONResponse(body, status, headers)
    from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

    encoded = Status(code=body["code"], message=body["message"]).SerializeToString()
    return Response(encoded, status, headers, PROTOBUF)


def documented(**meanings: str) -> dict[int | str, dict[str, Any]]:
    """OpenAPI's `responses` for the refusals with these codes."""
    return {_STATUSES[code]: {"model": Failure, "description": text} for code, text in meanings.items()}


def _explain(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "json_invalid":
        return f"the body is not JSON: {problem['ctx']['error']} at character {problem['loc'][-1]}"
    if tuple(problem["loc"]) == ("body",):
        return "the body must be a JSON object; /docs lists its fields"
    where = ".".join(map(str, problem["loc"][1:] or problem["loc"]))
    return f"{where[:200]}: {problem['msg']}"


async def _answer(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=405, headers={"Allow": allowed}):
            return refuse(request, 405, f"this route takes {allowed}, not {request.method}", error.headers)
        case HTTPException(status_code=404 | 405):
            route = f"{request.method} {request.scope['path'][:200]}"
            return refuse(request, error.status_code, f"there is no route {route}; see /docs", error.headers)
        case HTTPException():
            return refuse(request, error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return refuse(request, 422, "; ".join(map(_explain, error.errors()[:5])))
        case PydanticSerializationError() if "surrogate" in str(error):
            return refuse(request, 422, "a text holds half of a surrogate pair")
        case AskError():
            return refuse(request, _STATUSES[error.code], str(error))
        case UnavailableError():
            metrics.ERRORS.labels("gateway", "outage").inc()
            return refuse(request, 503, str(error))
    metrics.ERRORS.labels("gateway", "handler").inc()
    reason = describe(error, with_text=False)
    log.error("a request failed", path=request.scope["path"][:200], error=reason)
    return refuse(request, 500, f"the gateway failed: {reason}")


def answer_errors_in_json(app: FastAPI) -> None:
    refusals = (HTTPException, RequestValidationError, PydanticSerializationError, AskError, UnavailableError)
    for kind in (*refusals, Exception):
        app.add_exception_handler(kind, _answer)
