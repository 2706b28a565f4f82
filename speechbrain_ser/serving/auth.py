"""Access control: a same-origin check, then a bearer token or, without a token, a loopback `Host` header."""

import ipaddress
import secrets
from collections.abc import Callable
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")  # these require no token


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _parse_hostname(host_header: str) -> str:
    """Remove the port, and the brackets of an IPv6 address, from `host_header`."""
    ipv6_address = host_header.rpartition("]")[0].lstrip("[")
    return ipv6_address or host_header.partition(":")[0]


def _is_same_origin(headers: Headers) -> bool:
    """Return whether the `Origin` header is absent or matches the `Host` header."""
    origin = headers.get("origin")
    host = headers.get("host", "").lower()
    return origin is None or origin.lower() in (f"http://{host}", f"https://{host}")


class AuthMiddleware:
    """ASGI middleware that rejects unauthorized requests, and reports the status of every response.

    Arguments
    ---------
    app : ASGIApp
        The application to protect.
    token : str
        The bearer token. If it is empty, only requests with a loopback `Host` header are accepted.
    count_response : Callable[[str, int], None]
        Called with the route and the status code of each response.
    """

    def __init__(self, app: ASGIApp, token: str, count_response: Callable[[str, int], None]) -> None:
        self._app = app
        self._token = token
        self._count_response = count_response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the connection that `scope` describes to the application, or send an error response."""

        async def count_and_send(message: Message) -> None:
            status_code = message.get("status")
            if message["type"] == "websocket.accept":
                status_code = HTTPStatus.SWITCHING_PROTOCOLS
            if status_code:
                self._count_response(getattr(scope.get("route"), "path", "other"), int(status_code))
            await send(message)

        error_response = None if scope["type"] == "lifespan" else self._check_access(scope)
        handler = error_response or self._app
        await handler(scope, receive, count_and_send)

    def _check_access(self, scope: Scope) -> JSONResponse | None:
        """Return the error response for an unauthorized request, or None."""
        headers = Headers(scope=scope)
        if not _is_same_origin(headers):
            detail = "Cross-origin requests are not allowed: the Origin header must match the Host header."
            return JSONResponse({"detail": detail}, HTTPStatus.FORBIDDEN)
        if not self._token:
            # With DNS rebinding, a web page passes the same-origin check under its own host name.
            if is_loopback(_parse_hostname(headers.get("host", ""))):
                return None
            detail = "This server has no token, so the Host header must be localhost or a loopback address."
            return JSONResponse({"detail": detail}, HTTPStatus.FORBIDDEN)
        if self._has_valid_token(headers) or scope["path"] in PUBLIC_PATHS:
            return None
        detail = "The token is missing or invalid. Send the header 'Authorization: Bearer TOKEN'."
        return JSONResponse({"detail": detail}, HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": "Bearer"})

    def _has_valid_token(self, headers: Headers) -> bool:
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(credentials.encode(), self._token.encode())
