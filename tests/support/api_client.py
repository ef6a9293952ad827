"""An HTTP client that checks every request and response against the served OpenAPI document."""

import json
from contextlib import asynccontextmanager
from urllib.parse import quote

import aiohttp
from jsonschema import Draft202012Validator

from worker_pool import control


class ApiClient:
    """Calls an operation by its id. `succeeded` has the ids that have given a 2xx answer."""

    def __init__(self, http, document):
        self.http, self.document, self.succeeded = http, document, set()
        self.operations = {
            operation["operationId"]: (method, path, operation)
            for path, methods in document["paths"].items()
            for method, operation in methods.items()
        }

    async def __call__(self, name, /, *, status=200, headers=None, **fields):
        async with self._request(name, fields, headers) as response:
            is_json = response.content_type == "application/json"
            body = await response.json() if is_json else await response.read()
        assert response.status == status, body
        schema = self._response_schema(name, response)
        if is_json:
            self._validate(body, schema)
        if status < 300 and (request := self.operations[name][2].get("requestBody")):
            self._validate(fields, request["content"]["application/json"]["schema"])
        return body

    @asynccontextmanager
    async def events(self, name, **fields):
        async def parsed(response):
            schema = self._response_schema(name, response)
            async for line in response.content:
                if line.startswith(b"event: "):
                    kind, data = line[7:].decode().strip(), await response.content.readline()
                    reference = {"$ref": f"#/components/schemas/{kind}"}
                    assert reference in schema["anyOf"]
                    self._validate(json.loads(data[6:]), reference)
                    yield kind

        async with self._request(name, fields) as response:
            yield parsed(response)

    async def take_one(self, call, **fields):
        """Take the next item, which must be of this call."""
        quiet = {"previews": False, "typing": False}
        [item] = (await self("take", limit=1, **quiet | fields))["items"]
        assert item["call"] == call, item
        return item

    async def settle(self, call, status="sent", **ack):
        """Take the next item, acknowledge it, and return it."""
        item = await self.take_one(call)
        await self.ack(item, status, **ack)
        return item

    async def ack(self, item, status="sent", **fields):
        body = {"receipt": item["receipt"], "status": status, **fields}
        async with self.http.post("/api/outbox/ack", json=body) as response:
            self._validate(await response.json(), self._response_schema("ack", response))
            assert response.status == 200

    def _request(self, name, fields, headers=None):
        method, path, _ = self.operations[name]
        for field in [field for field in fields if f"{{{field}}}" in path]:
            path = path.replace(f"{{{field}}}", quote(fields.pop(field), safe=""))
        if method == "post":
            return self.http.post(path, json=fields, headers=headers)
        query = {k: json.dumps(v) if isinstance(v, bool) else v for k, v in fields.items()}
        return self.http.get(path, params=query, headers=headers)

    def _response_schema(self, name, response):
        if response.ok:
            self.succeeded.add(name)
        responses = self.operations[name][2]["responses"]
        described = responses[str(response.status) if response.ok else "default"]
        return described["content"][response.content_type]["schema"]

    def _validate(self, value, schema):
        Draft202012Validator(schema | {"components": self._closed_components}).validate(value)

    @property
    def _closed_components(self):
        """Return the components, changed so that a field that they don't describe is an error."""
        schemas = self.document["components"]["schemas"]
        closed = {name: one | {"additionalProperties": False} for name, one in schemas.items()}
        return {"schemas": closed}


@asynccontextmanager
async def served(pool, **settings):
    """Serve an open pool, and yield a client of it."""
    async with control.serve(pool, **settings) as listening:
        connector = aiohttp.UnixConnector(str(listening.socket_path))
        async with aiohttp.ClientSession("http://pool", connector=connector) as http:
            async with http.get("/openapi.json") as response:
                document = await response.json()
            yield ApiClient(http, document)
