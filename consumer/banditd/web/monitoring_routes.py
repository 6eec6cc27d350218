"""Probes, the status and metrics, for the operators' port."""

import asyncio
from collections.abc import Callable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Info
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from banditd.web.latest import Latest
from banditd.web.metrics import Scrape
from banditd.web.responses import ALWAYS, json_response
from banditd.web.view import View
from banditd.web.vitals import Vitals


def monitoring_routes(
    namespace: str, view: Callable[[], View], vitals: Vitals, ends: Callable[[], dict[str, int]]
) -> list[BaseRoute]:
    # Not `namespace`, which Prometheus sets to the pod's Kubernetes namespace.
    info = Info("banditd", "The namespace that this replica serves", registry=vitals.registry)
    info.info({"banditd_namespace": namespace})
    latest_status = Latest(view, lambda each: each.status, version=lambda each: each)
    scraping = asyncio.Lock()

    async def health(_: Request) -> Response:
        return json_response({"alive": True})

    async def readiness(_: Request) -> Response:
        """Ready means able to give edges weights, which an outage of Redis or Kafka leaves so."""
        current = view()
        ready = current.status.experiments.keys() <= current.documents.keys()
        body = {"ready": ready, "counting": vitals.counting}
        return json_response(body, 200 if ready else 503)

    async def status(request: Request) -> Response:
        return (await latest_status.payload()).response(request)

    async def metrics(_: Request) -> Response:
        # In a thread, and one at a time, so that edges are not kept waiting.
        async with scraping:
            text = await asyncio.to_thread(Scrape(view(), vitals, ends()).render)
        return Response(text, headers=ALWAYS, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return [
        Route("/healthz", health),
        Route("/readyz", readiness),
        Route("/v1/status", status),
        Route("/metrics", metrics),
    ]
