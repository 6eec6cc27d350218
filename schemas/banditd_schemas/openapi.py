"""The OpenAPI description of every route. Bodies are described by their types."""

import re
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from banditd_schemas.allocation import Allocation
from banditd_schemas.api import Conclusion, Detail, Listing, Problem, Summary
from banditd_schemas.experiment import Experiment
from banditd_schemas.status import Status


class EvaluationRequest(Struct):
    context: Annotated[
        dict[str, Any], Meta(description="The user's id as `targetingKey`, and their attributes")
    ]


class Evaluation(Struct):
    key: Annotated[str, Meta(description="The experiment")]
    value: Annotated[str, Meta(description="The arm")]
    variant: str
    reason: str
    metadata: dict[str, str | int | float | bool] = {}


class EvaluationFailure(Struct, rename="camel"):
    error_code: str
    error_details: str = ""
    key: str = ""


class EvaluationOrFailure(Struct, rename="camel"):
    """It has either a `value` or an `errorCode`."""

    key: str
    value: str = ""
    variant: str = ""
    reason: str = ""
    metadata: dict[str, str | int | float | bool] = {}
    error_code: str = ""
    error_details: str = ""


class Evaluations(Struct):
    flags: list[EvaluationOrFailure]


class Features(Struct):
    """What GrowthBook's SDKs fetch: a feature for each experiment."""

    status: int
    features: dict[str, dict[str, Any]]


class Liveness(Struct):
    alive: bool


class Readiness(Struct):
    ready: bool
    counting: bool


class Operation(NamedTuple):
    id: str
    route: str
    summary: str
    answers: dict[int, Any]  # by status: a type, a media type, or None for no body
    body: Any = None
    headers: tuple[str, ...] = ()


_ONE = "/v1/experiments/{name}"
_FLAGS = "/ofrep/v1/evaluate/flags"
_IF_MATCH, _IF_NONE_MATCH = ("If-Match",), ("If-None-Match",)
_ALWAYS = dict.fromkeys((401, 403, 503), Problem)
_CHANGING = _ALWAYS | dict.fromkeys((404, 409, 412), Problem)
_READING_BODY = dict.fromkeys((400, 413, 422), Problem)

_MANAGING = [
    Operation(
        "listExperiments", "GET /v1/experiments", "List experiments", {200: Listing} | _ALWAYS
    ),
    Operation(
        "getExperiment",
        f"GET {_ONE}",
        "Read an experiment, with its status or its result",
        {200: Detail, 404: Problem} | _ALWAYS,
    ),
    Operation(
        "putExperiment",
        f"PUT {_ONE}",
        "Create an experiment, or replace its definition",
        {200: Summary, 201: Summary, 409: Problem, 412: Problem} | _ALWAYS | _READING_BODY,
        Experiment,
        _IF_MATCH + _IF_NONE_MATCH,
    ),
    Operation(
        "deleteExperiment",
        f"DELETE {_ONE}",
        "Remove an experiment, its counts and its allocation",
        {204: None, 404: Problem, 412: Problem} | _ALWAYS,
        headers=_IF_MATCH,
    ),
    Operation(
        "pauseExperiment",
        f"POST {_ONE}/pause",
        "Hold the weights where they are",
        {200: Summary} | _CHANGING,
        headers=_IF_MATCH,
    ),
    Operation(
        "resumeExperiment",
        f"POST {_ONE}/resume",
        "Undo a pause or a conclusion",
        {200: Summary} | _CHANGING,
        headers=_IF_MATCH,
    ),
    Operation(
        "concludeExperiment",
        f"POST {_ONE}/conclude",
        "Send all traffic to one arm",
        {200: Summary} | _CHANGING | _READING_BODY,
        Conclusion,
        _IF_MATCH,
    ),
]
_FOR_EDGES = [
    Operation(
        "listAllocations",
        "GET /v1/allocations",
        "Read every allocation",
        {200: dict[str, Allocation], 304: None},
        headers=_IF_NONE_MATCH,
    ),
    Operation(
        "getAllocation",
        "GET /v1/allocations/{name}",
        "Read one allocation",
        {200: Allocation, 304: None, 404: Problem},
        headers=_IF_NONE_MATCH,
    ),
    Operation(
        "getFeatures",
        "GET /api/features/{namespace}",
        "Read the allocations as GrowthBook features",
        {200: Features, 304: None, 404: Problem},
        headers=_IF_NONE_MATCH,
    ),
    Operation(
        "streamFeatures",
        "GET /sub/{namespace}",
        "Receive the GrowthBook features whenever they change",
        {200: "text/event-stream", 404: Problem},
    ),
    Operation(
        "evaluateFlags",
        f"POST {_FLAGS}",
        "Give a user's arm in every experiment, by OpenFeature's remote protocol",
        {200: Evaluations, 304: None, 400: EvaluationFailure},
        EvaluationRequest,
        _IF_NONE_MATCH,
    ),
    Operation(
        "evaluateFlag",
        f"POST {_FLAGS}/{{name}}",
        "Give a user's arm in one experiment, by OpenFeature's remote protocol",
        {200: Evaluation, 400: EvaluationFailure, 404: EvaluationFailure},
        EvaluationRequest,
    ),
]
_FOR_OPERATORS = [
    Operation("getStatus", "GET /v1/status", "Read the status of all", {200: Status}),
    Operation("getLiveness", "GET /healthz", "Ask if the replica is alive", {200: Liveness}),
    Operation(
        "getReadiness",
        "GET /readyz",
        "Ask if it can give edges weights",
        {200: Readiness, 503: Readiness},
    ),
    Operation("getMetrics", "GET /metrics", "Scrape Prometheus metrics", {200: "text/plain"}),
    Operation("getOpenApi", "GET /openapi.json", "Read this description", {200: dict[str, Any]}),
]
_BY_TAG = {"experiments": _MANAGING, "edges": _FOR_EDGES, "operators": _FOR_OPERATORS}
_TAGS = {
    "experiments": "On `http.port` only, and only with `http.admin_token`",
    "edges": "On `http.port` and `http.edge_port`",
    "operators": "On `http.port` only",
}
_MEANINGS = {
    200: "Done",
    201: "Created",
    204: "Deleted",
    304: "It is unchanged since that ETag",
    400: "The request cannot be read",
    401: "The token is missing or wrong",
    403: "`http.admin_token` is not set",
    404: "There is no such thing",
    409: "The experiment cannot change in this way",
    412: "If-Match or If-None-Match does not hold",
    413: "The body is too large",
    422: "The name or a key is not valid",
    503: "Not now; try again",
}
_ETAG = {"description": "Give it as If-Match to change just this", "schema": {"type": "string"}}


def render_openapi() -> bytes:
    operations = [each for group in _BY_TAG.values() for each in group]
    bodies = (kind for each in operations for kind in (each.body, *each.answers.values()))
    types = list(dict.fromkeys(kind for kind in bodies if kind and not isinstance(kind, str)))
    references, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    # OpenAPI wants a default to be of the key's type, and `ends` has its type set by hand.
    components["Experiment"]["properties"]["ends"]["type"] = ["string", "null"]
    schemas = dict(zip(types, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for tag, group in _BY_TAG.items():
        for operation in group:
            method, path = operation.route.split()
            paths.setdefault(path, {})[method.lower()] = _describe(operation, tag, schemas)
    document = {
        "openapi": "3.1.0",
        "info": {"title": "banditd", "version": "1"},
        "tags": [{"name": tag, "description": text} for tag, text in _TAGS.items()],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"adminToken": {"type": "http", "scheme": "bearer"}},
        },
    }
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"


def _describe(operation: Operation, tag: str, schemas: dict[Any, Any]) -> dict[str, Any]:
    def content(kind: Any) -> dict[str, Any]:
        if isinstance(kind, str):
            return {"content": {kind: {"schema": {"type": "string"}}}}
        return {"content": {"application/json": {"schema": schemas[kind]}}} if kind else {}

    places = [(name, "path") for name in re.findall(r"\{(\w+)\}", operation.route)]
    places += [(name, "header") for name in operation.headers]
    described = {
        "operationId": operation.id,
        "summary": operation.summary,
        "tags": [tag],
        "security": [{"adminToken": []}] if tag == "experiments" else [],
        "parameters": [
            {"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}}
            for name, place in places
        ],
        "responses": {
            str(status): {"description": _MEANINGS[status]}
            | content(kind)
            | ({"headers": {"ETag": _ETAG}} if kind in (Summary, Detail) else {})
            for status, kind in sorted(operation.answers.items())
        },
    }
    if operation.body:
        described["requestBody"] = {"required": True} | content(operation.body)
    return described
