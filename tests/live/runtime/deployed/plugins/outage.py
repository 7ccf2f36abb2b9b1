"""A plugin that makes the Execution API return 503 for the Variable and the Connection named `unavailable`."""

from airflow.plugins_manager import AirflowPlugin
from starlette.responses import JSONResponse


class OutageMiddleware:
    def __init__(self, app):
        self._app = app

    async def __call__(self, scope, receive, send):
        is_unavailable = scope.get("path", "").endswith(("/variables/unavailable", "/connections/unavailable"))
        await (JSONResponse({"detail": "unavailable"}, 503) if is_unavailable else self._app)(scope, receive, send)


class OutagePlugin(AirflowPlugin):
    name = "outage"
    fastapi_root_middlewares = ({"name": "outage", "middleware": OutageMiddleware},)
