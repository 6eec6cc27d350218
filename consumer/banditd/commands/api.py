from collections.abc import Callable

from starlette.routing import BaseRoute

from banditd.services import Services
from banditd.web.view import View


def api_routes(services: Services, view: Callable[[], View]) -> list[BaseRoute]:
    return []
