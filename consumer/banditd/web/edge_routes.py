"""The routes that edges use. They are on both ports, and answer from memory."""

from collections.abc import Callable

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from banditd.web.growthbook import features
from banditd.web.latest import Latest
from banditd.web.ofrep import Ofrep
from banditd.web.responses import error_response, tagged
from banditd.web.stream import FeatureStream
from banditd.web.view import View
from banditd_schemas.config import Config


def edge_routes(config: Config, view: Callable[[], View]) -> list[BaseRoute]:
    id_attribute = config.http.id_attribute
    allocations = Latest(view, _by_name)
    growthbook = Latest(view, lambda each: features(each.allocations.values(), id_attribute))
    ofrep = Ofrep(view, id_attribute)

    async def one_allocation(request: Request) -> Response:
        name, current = request.path_params["name"], view()
        if name not in current.documents:
            return error_response(404, "there is no such experiment")
        return tagged(request, current.documents[name], str(current.allocations[name].version))

    async def all_allocations(request: Request) -> Response:
        return (await allocations.payload()).response(request)

    async def all_features(request: Request) -> Response:
        return (await growthbook.payload()).response(request, {"x-sse-support": "enabled"})

    # Routes are tried in order, so the busiest come first.
    return [
        Route("/v1/allocations/{name:path}", one_allocation),
        Route("/ofrep/v1/evaluate/flags/{name:path}", ofrep.evaluate_one, methods=["POST"]),
        Route("/ofrep/v1/evaluate/flags", ofrep.evaluate_all, methods=["POST"]),
        Route("/v1/allocations", all_allocations),
        Route(f"/api/features/{config.namespace}", all_features),
        Route(f"/sub/{config.namespace}", FeatureStream(growthbook).subscribe),
    ]


def _by_name(view: View) -> dict[str, msgspec.Raw]:
    return {name: msgspec.Raw(each) for name, each in view.documents.items()}
