"""The OpenAPI document, made from the routes and their models."""

import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from nodeward_common import __version__
from nodeward_common.resources import Operation, Problem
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

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", route.path)
        ]
        responses = {str(status_of(route, model)): content(model) for model in _outputs(route)}
        entry = {
            "summary": route.handler.__doc__,
            "parameters": parameters,
            "responses": responses | {"default": content(Problem, "application/problem+json")},
        }
        if route.method == "GET":
            fields = schemas[references[route.input, _MODE]["$ref"].rpartition("/")[2]].get("properties", {})
            parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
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


def status_of(route: Route, output: type[BaseModel]) -> int:
    """202 where a request has set an operation going."""
    return 202 if route.method == "POST" and output is Operation else 200


def _outputs(route: Route) -> tuple[type[BaseModel], ...]:
    return () if route.output is Stream else get_args(route.output) or (route.output,)
