"""The FastAPI application, and the uvicorn server that runs it."""

import asyncio
import socket
from http import HTTPStatus
from importlib import metadata, resources
from typing import Any, override

import jinja2
import prometheus_client
import uvicorn
from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError, ValidationException, WebSocketRequestValidationError
from fastapi.requests import HTTPConnection
from fastapi.responses import HTMLResponse, JSONResponse

from speechbrain_ser.errors import InputError
from speechbrain_ser.serving.auth import AuthMiddleware
from speechbrain_ser.serving.http import UploadRoutes
from speechbrain_ser.serving.service import IDLE_TIMEOUT_SECONDS, Service
from speechbrain_ser.serving.websocket import MAX_FRAME_BYTES, StreamRoutes

CLOSE_POLL_INTERVAL_SECONDS = 0.05


async def _handle_input_error(connection: HTTPConnection, error: InputError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, HTTPStatus.UNPROCESSABLE_CONTENT)


async def _handle_validation_error(connection: HTTPConnection, error: ValidationException) -> JSONResponse:
    messages = [f"{field_error['loc'][-1]}: {field_error['msg']}" for field_error in error.errors()]
    return JSONResponse({"detail": "; ".join(messages)}, HTTPStatus.UNPROCESSABLE_CONTENT)


def _create_app(service: Service, stream_routes: StreamRoutes) -> FastAPI:
    app = FastAPI(
        title="speechbrain-ser",
        version=metadata.version("speechbrain_ser"),
        docs_url=None,  # FastAPI's documentation pages load their scripts from a CDN
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.exception_handler(InputError)(_handle_input_error)
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    app.exception_handler(WebSocketRequestValidationError)(_handle_validation_error)
    app.include_router(UploadRoutes(service).router)
    app.include_router(stream_routes.router)
    docs_template = jinja2.Template(resources.read_text(__package__, "api.html"), autoescape=True)

    @app.get("/health", name="health")
    async def get_health() -> dict[str, Any]:
        """Return the server's `status`, and the model's class `labels` or regression `targets`."""
        return {"status": "ok", "labels": service.classifier.labels, "targets": service.classifier.targets}

    @app.get("/metrics", name="metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Return request counts and latencies in the Prometheus text format."""
        content = prometheus_client.generate_latest(service.registry)
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.get("/docs", include_in_schema=False)
    async def get_docs() -> HTMLResponse:
        return HTMLResponse(docs_template.render(api=app.openapi(), limits=service.limits))

    return app


class Server(uvicorn.Server):
    """A uvicorn server that sends the final events of its open streams before it shuts down.

    Arguments
    ---------
    service : Service
        The model, with its queue and limits.
    token : str
        The bearer token, or "" to accept only requests with a loopback `Host` header.
    """

    def __init__(self, service: Service, token: str) -> None:
        self._stream_routes = StreamRoutes(service)
        app = _create_app(service, self._stream_routes)
        config = uvicorn.Config(
            AuthMiddleware(app, token, service.count_response),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            ws_max_size=MAX_FRAME_BYTES,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=IDLE_TIMEOUT_SECONDS,
        )
        super().__init__(config)

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn would close the streams immediately and abort their closing handshakes, and a TCP reset can discard
        # the last events. Each handshake has its own timeout, so the loop terminates.
        await self._stream_routes.close_streams()
        while any(getattr(connection, "close_sent", False) for connection in self.server_state.connections):
            await asyncio.sleep(CLOSE_POLL_INTERVAL_SECONDS)
        await super().shutdown(sockets)
