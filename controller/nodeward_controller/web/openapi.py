"""The OpenAPI document, made from the routes and their models."""

import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from nodeward_common import __version__
from nodeward_common.api.resources import Operation, Preview, Problem
from nodeward_controller.web.auth import Role
from nodeward_controller.web.routing import Route, Stream

_MODE: Literal["validation"] = "validation"


def document(routes: Sequence[Route]) -> dict[str, Any]:
    models: list[type[BaseModel]] = [Problem, *(model for each in routes for model in (each.input, *_outputs(each)))]
    references, definitions = models_json_schema(
        [(model, _MODE) for model in models], ref_template="#/components/schemas/{model}"
    )
    schemas = definitions["$defs"]

    def content(model: type[BaseModel], media_type: str = "application/json") -> dict[str, Any]:
        return {"description": model.__name__, "content": {media_type: {"schema": references[model, _MODE]}}}

    problem = content(Problem, "application/problem+json")
    paths: dict[str, dict[str, Any]] = {
        "/healthz": _plain("healthz", "Answer if the process does.", {}, security=[]),
        "/readyz": _plain("readyz", "Answer 503 while the database cannot be written.", {"503": problem}, security=[]),
        "/metrics": _plain("metrics", "Show the Prometheus metrics.", {"401": problem}),
    }
    for route in routes:
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", route.path)
        ]
        responses = {str(status_of(route, model)): content(model) for model in _outputs(route)}
        if route.output is Stream:
            parameters.append(_header("Last-Event-ID", "The id of the last event received.", pattern="^[0-9]{0,18}$"))
            responses["200"] = _text("Each event's `data` is an Event.", "text/event-stream")
        if Preview in _outputs(route):
            parameters.append(_header("Idempotency-Key", "A repeat of the request gets the same operation."))
        entry = {
            "operationId": _operation_id(route, routes),
            "summary": route.handler.__doc__,
            "description": _needs(route),
            "x-narrowest-token": route.scope.name.lower(),
            "parameters": parameters,
            "responses": responses | {"4XX": problem, "5XX": problem},
        }
        if route.method == "GET":
            fields = schemas[references[route.input, _MODE]["$ref"].rpartition("/")[2]].get("properties", {})
            parameters += [
                {"name": name, "in": "query", "schema": _not_null(schema)} for name, schema in fields.items()
            ]
        else:
            entry["requestBody"] = content(route.input)
        paths.setdefault(route.path, {})[route.method.lower()] = entry
    return {
        "openapi": "3.1.0",
        "info": {"title": "Nodeward", "version": __version__},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    }


def _needs(route: Route) -> str:
    special = {
        Role.NONE: "Takes no API token.",
        Role.ANY: "Takes any token.",
        Role.REPORTER: "Needs the role `reporter` or `operator`.",
    }
    return special.get(route.role, f"Needs the role `{route.role.label}`.")


def status_of(route: Route, output: type[BaseModel]) -> int:
    """202 where a request has set an operation going."""
    return 202 if route.method == "POST" and output is Operation else 200


def _outputs(route: Route) -> tuple[type[BaseModel], ...]:
    return () if route.output is Stream else get_args(route.output) or (route.output,)


def _operation_id(route: Route, routes: Sequence[Route]) -> str:
    shared = sum(other.handler is route.handler for other in routes) > 1
    return route.handler.__name__.removeprefix("post_") + ("_node" if shared and "{node}" in route.path else "")


def _not_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query has no null: the parameter is left out."""
    rest = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
    return rest | schema["anyOf"][0] if "anyOf" in schema else schema


def _header(name: str, description: str, **limits: str) -> dict[str, Any]:
    return {"name": name, "in": "header", "description": description, "schema": {"type": "string", **limits}}


def _text(description: str, media_type: str) -> dict[str, Any]:
    return {"description": description, "content": {media_type: {}}}


def _plain(name: str, summary: str, errors: dict[str, Any], **more: object) -> dict[str, Any]:
    responses = {"200": _text("Text", "text/plain")} | errors
    return {"get": {"operationId": name, "summary": summary, "responses": responses, **more}}
