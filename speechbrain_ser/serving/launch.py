"""Start-up of the server: validate the environment, bind the socket, load the model and run."""

import os
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec

from speechbrain_ser.errors import InputError
from speechbrain_ser.inference.options import ClassifierOptions
from speechbrain_ser.serving.options import TOKEN_ENVIRONMENT_VARIABLE, ServerOptions

REQUIRED_MODULES = ("fastapi", "uvicorn", "websockets", "prometheus_client")
# With Python's default of 5 ms, the model thread waits that long for the GIL after each operation.
THREAD_SWITCH_INTERVAL_SECONDS = 0.0005


def serve_model(classifier_options: ClassifierOptions, options: ServerOptions) -> None:
    """Serve a model over HTTP and WebSocket until the process receives SIGINT or SIGTERM.

    Arguments
    ---------
    classifier_options : ClassifierOptions
        The model, and how to load it.
    options : ServerOptions
        The address and the limits.
    """
    _check_dependencies()
    token = _read_token(options.host)
    with _bind_socket(options.host, options.port) as server_socket:
        # Idle OpenMP threads must not busy-wait while clients need the CPU. torch reads this when it is imported.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        sys.setswitchinterval(THREAD_SWITCH_INTERVAL_SECONDS)
        from speechbrain_ser.inference.classifier import load_classifier
        from speechbrain_ser.serving.app import Server
        from speechbrain_ser.serving.service import Service

        service = Service(load_classifier(classifier_options), options.limits)
        service.warm_up_model()
        url_host = f"[{options.host}]" if _is_ipv6(options.host) else options.host
        print(f"Open http://{url_host}:{server_socket.getsockname()[1]}/docs", flush=True)
        with suppress(KeyboardInterrupt):  # uvicorn raises the signal again after its shutdown
            Server(service, token).run([server_socket])


def _check_dependencies() -> None:
    for module_name in REQUIRED_MODULES:
        if find_spec(module_name) is None:
            raise InputError(f"The server requires {module_name}. Run: pip install 'speechbrain_ser[serve]'")


def _read_token(host: str) -> str:
    """Return the bearer token from the environment. It may be empty only if `host` is a loopback address."""
    from speechbrain_ser.serving.auth import is_loopback

    token = os.environ.get(TOKEN_ENVIRONMENT_VARIABLE, "")
    if not token and not is_loopback(host):
        raise InputError(
            f"--host {host} is not a loopback address, so the server needs a token. "
            f"Set the environment variable {TOKEN_ENVIRONMENT_VARIABLE}."
        )
    return token


def _is_ipv6(host: str) -> bool:
    return ":" in host


def _bind_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on --host {host} --port {port}: {error}") from error
