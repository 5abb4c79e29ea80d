"""Serves the documents. Each is made when first asked for, so that it costs nothing at start."""

from functools import cache

from fastapi import FastAPI
from starlette.responses import HTMLResponse, JSONResponse, Response

from metamesh_services.gateway.reference.asyncapi import asyncapi
from metamesh_services.gateway.reference.openapi import openapi
from metamesh_services.gateway.reference.page import STYLE, page


def add_reference(app: FastAPI) -> None:
    routes, subjects = cache(lambda: openapi(app)), cache(asyncapi)
    app.add_route("/openapi.json", lambda _: JSONResponse(routes()))
    app.add_route("/asyncapi.json", lambda _: JSONResponse(subjects()))
    app.add_route("/docs", lambda _: HTMLResponse(page(routes())))
    app.add_route("/docs.css", lambda _: Response(STYLE, media_type="text/css"))
