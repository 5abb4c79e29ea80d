"""Serves the documents and their viewer. Each is made when first asked for, so it costs nothing at start."""

from functools import cache
from importlib.resources import files

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response

from metamesh_services.gateway.reference.asyncapi import asyncapi
from metamesh_services.gateway.reference.openapi import openapi

# Swagger UI comes from a package, as the stock page would load it from the internet with an inline script.
_VIEWER = {
    "/docs": (__package__, "viewer.html"),
    "/docs.js": (__package__, "viewer.js"),
    "/docs.css": ("fastapi_offline", "static/swagger-ui.css"),
    "/docs/swagger-ui.js": ("fastapi_offline", "static/swagger-ui-bundle.js"),
}


def add_reference(app: FastAPI) -> None:
    routes, subjects = cache(lambda: openapi(app)), cache(asyncapi)
    app.add_route("/openapi.json", lambda _: JSONResponse(routes()))
    app.add_route("/asyncapi.json", lambda _: JSONResponse(subjects()))
    for path, (package, name) in _VIEWER.items():

        def serve(_: Request, package: str = package, name: str = name) -> Response:
            return FileResponse(str(files(package) / name))

        app.add_route(path, serve)
