"""Generates the OpenAPI document from the table of operations."""

import re
from functools import cache
from importlib.metadata import version
from types import UnionType
from typing import Any, get_args

import msgspec

from worker_pool import SuspendResult, _traces
from worker_pool._operations import OPERATIONS, Operation
from worker_pool._operations.errors import ErrorBody
from worker_pool._operations.responses import FileChunk, Pending
from worker_pool._operations.statuses import UNFINISHED, SuspendAccepted
from worker_pool.control._handlers import KEY_HEADER, RECEIPT_HEADER, WAIT_HEADER

Json = dict[str, Any]

JSON = "application/json"
HEADERS = {
    KEY_HEADER: (
        "A change that is repeated with the same key runs once. After a restart of the pool, that "
        "holds for a prompt, a command, a compact and a send."
    ),
    WAIT_HEADER: "With `wait=SECONDS`, the answer is a 202 if there is no result by then.",
    RECEIPT_HEADER: "The receipt of an outbox item that the caller holds for this session.",
    _traces.HEADER: "The span under which a turn that this call submits is traced.",
}
OTHER_PAGES = {
    "/metrics": ("metrics", "Read the Prometheus metrics.", "text/plain", "string"),
    "/openapi.json": ("openapi", "Read this document.", JSON, "object"),
}


@cache
def document() -> Json:
    results = [kind for operation in OPERATIONS.values() for kind in _result_types(operation)]
    types = list(dict.fromkeys([ErrorBody, Pending, *results]))
    refs, components = _schemas(types)
    ref_of = dict(zip(types, refs, strict=True))
    paths: Json = {}
    for operation in OPERATIONS.values():
        paths.setdefault(operation.path, {})[operation.http_method.lower()] = {
            "operationId": operation.name,
            "summary": operation.summary,
            **_inputs(operation, components),
            "responses": _responses(operation, ref_of),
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


def _result_types(operation: Operation) -> list[Any]:
    result = operation.result
    if result is FileChunk:
        return []
    kinds = get_args(result) if isinstance(result, UnionType) else [result]
    return [SuspendAccepted if kind is SuspendResult else kind for kind in kinds]


def _inputs(operation: Operation, components: Json) -> Json:
    """Share the request's fields out between the path, the query and the body."""
    _, nested = _schemas([operation.request])
    schema = nested.pop(operation.request.__name__)
    components.update(nested)
    in_path = re.findall(r"\{(\w+)\}", operation.path)
    fields = schema["properties"]
    required = [name for name in schema["required"] if name not in in_path]
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": fields.pop(name)}
        for name in in_path
    ]
    if _is_plain_call(operation):
        names = [WAIT_HEADER] if operation.traits.read_only else list(HEADERS)
        parameters += [{"$ref": f"#/components/parameters/{name}"} for name in names]
    if operation.http_method == "GET":
        query = [{"name": name, "in": "query", "schema": one} for name, one in fields.items()]
        return {"parameters": parameters + query}
    body = {"type": "object", "properties": fields, "required": required}
    content = {JSON: {"schema": body | {"additionalProperties": False}}}
    return {
        "parameters": parameters,
        "requestBody": {"required": bool(required), "content": content},
    }


def _responses(operation: Operation, ref_of: dict[Any, Json]) -> Json:
    kinds = _result_types(operation)
    finished = _any_of([ref_of[kind] for kind in kinds if kind not in UNFINISHED])
    if _is_plain_call(operation):
        unfinished = _any_of([ref_of[kind] for kind in [*kinds, Pending] if kind in UNFINISHED])
        responses = {
            "200": _response("The result.", JSON, finished),
            "202": _response("The work goes on.", JSON, unfinished),
        }
    elif operation.is_stream:
        meaning = "Server-sent events. Each is named after the schema of its data."
        responses = {"200": _response(meaning, "text/event-stream", finished)}
    else:
        responses = {"200": _response("The file's bytes.", "application/octet-stream", {})}
    return responses | {"default": _response("An error.", JSON, ref_of[ErrorBody])}


def _is_plain_call(operation: Operation) -> bool:
    return not operation.is_stream and operation.result is not FileChunk


def _any_of(schemas: list[Json]) -> Json:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def _response(description: str, media_type: str, schema: Json) -> Json:
    return {"description": description, "content": {media_type: {"schema": schema}}}
