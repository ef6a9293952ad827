"""Generates the OpenAPI document from the routes and the types of their operations."""

import inspect
import re
from functools import cache
from importlib.metadata import version
from types import UnionType
from typing import Any, get_args

import msgspec

from worker_pool import SuspendResult
from worker_pool.control._errors import ErrorBody
from worker_pool.control._responses import FileChunk, Pending
from worker_pool.control._routes import (
    KEY_HEADER,
    RECEIPT_HEADER,
    ROUTES,
    UNFINISHED,
    WAIT_HEADER,
    Route,
    SuspendAccepted,
)

Json = dict[str, Any]

JSON = "application/json"
HEADERS = {
    KEY_HEADER: "A change that is repeated with the same key runs once, until the pool restarts.",
    WAIT_HEADER: "With `wait=SECONDS`, the answer is a 202 if there is no result by then.",
    RECEIPT_HEADER: "The receipt of an outbox item that the caller holds for this session.",
}
OTHER_PAGES = {
    "/metrics": ("metrics", "Read the Prometheus metrics.", "text/plain", "string"),
    "/openapi.json": ("openapi", "Read this document.", JSON, "object"),
}


@cache
def document() -> Json:
    results = [kind for route in ROUTES for kind in _result_types(route)]
    types = list(dict.fromkeys([ErrorBody, Pending, *results]))
    refs, components = _schemas(types)
    ref_of = dict(zip(types, refs, strict=True))
    paths: Json = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.operation.name,
            "summary": inspect.getdoc(route.operation.run),
            **_inputs(route, components),
            "responses": _responses(route, ref_of),
        }
    for path, (name, summary, media_type, kind) in OTHER_PAGES.items():
        responses = {
            "200": _response("The page.", media_type, {"type": kind}),
            "default": _response("An error.", JSON, ref_of[ErrorBody]),
        }
        paths[path] = {"get": {"operationId": name, "summary": summary, "responses": responses}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "The worker-pool control API", "version": version("agent-worker-pool")},
        "security": [{}, {"token": []}],  # TCP needs the token, and the socket does not.
        "paths": paths,
        "components": {
            "schemas": components,
            "parameters": {
                name: {
                    "name": name,
                    "in": "header",
                    "description": text,
                    "schema": {"type": "string"},
                }
                for name, text in HEADERS.items()
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _schemas(types: list[Any]) -> tuple[tuple[Json, ...], Json]:
    return msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}", schema_hook=_path_schema
    )


def _path_schema(_path_type: type) -> Json:
    return {"type": "string"}


def _result_types(route: Route) -> list[Any]:
    result = route.operation.result
    if result is FileChunk:
        return []
    kinds = get_args(result) if isinstance(result, UnionType) else [result]
    return [SuspendAccepted if kind is SuspendResult else kind for kind in kinds]


def _inputs(route: Route, components: Json) -> Json:
    """Share the request's fields out between the path, the query and the body."""
    _, nested = _schemas([route.operation.request])
    schema = nested.pop(route.operation.request.__name__)
    components.update(nested)
    in_path = re.findall(r"\{(\w+)\}", route.path)
    fields = schema["properties"]
    required = [name for name in schema["required"] if name not in in_path]
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": fields.pop(name)}
        for name in in_path
    ]
    if _is_plain_call(route):
        names = [WAIT_HEADER] if route.operation.read_only else list(HEADERS)
        parameters += [{"$ref": f"#/components/parameters/{name}"} for name in names]
    if route.method == "GET":
        query = [{"name": name, "in": "query", "schema": one} for name, one in fields.items()]
        return {"parameters": parameters + query}
    body = {"type": "object", "properties": fields, "required": required}
    content = {JSON: {"schema": body | {"additionalProperties": False}}}
    return {
        "parameters": parameters,
        "requestBody": {"required": bool(required), "content": content},
    }


def _responses(route: Route, ref_of: dict[Any, Json]) -> Json:
    kinds = _result_types(route)
    finished = _any_of([ref_of[kind] for kind in kinds if kind not in UNFINISHED])
    if _is_plain_call(route):
        unfinished = _any_of([ref_of[kind] for kind in [*kinds, Pending] if kind in UNFINISHED])
        responses = {
            "200": _response("The result.", JSON, finished),
            "202": _response("The work goes on.", JSON, unfinished),
        }
    elif route.operation.is_stream:
        meaning = "Server-sent events. Each is named after the schema of its data."
        responses = {"200": _response(meaning, "text/event-stream", finished)}
    else:
        responses = {"200": _response("The file's bytes.", "application/octet-stream", {})}
    return responses | {"default": _response("An error.", JSON, ref_of[ErrorBody])}


def _is_plain_call(route: Route) -> bool:
    return not route.operation.is_stream and route.operation.result is not FileChunk


def _any_of(schemas: list[Json]) -> Json:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def _response(description: str, media_type: str, schema: Json) -> Json:
    return {"description": description, "content": {media_type: {"schema": schema}}}
