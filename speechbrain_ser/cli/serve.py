"""The `serve` command."""

import argparse

from speechbrain_ser.cli import options
from speechbrain_ser.serving.options import TOKEN_ENVIRONMENT_VARIABLE, ServerLimits, ServerOptions

SUMMARY = "serve a model over HTTP, and over WebSocket for live calls"
TAKES_OVERRIDES = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    options.add_model_arguments(parser)
    options.add_inference_arguments(parser)
    options.add_hardware_arguments(parser)
    parser.add_argument(
        "--host",
        default=ServerOptions.host,
        help=f"address to listen on; a non-loopback address requires a token in {TOKEN_ENVIRONMENT_VARIABLE}",
    )
    parser.add_argument(
        "--port", type=int, default=ServerOptions.port, help="TCP port; 0 selects a free port (default: %(default)s)"
    )
    parser.add_argument(
        "--max_megabytes",
        type=float,
        default=ServerLimits.max_megabytes,
        help="maximum size of a request body (default: %(default)s)",
    )
    parser.add_argument(
        "--max_minutes",
        type=float,
        default=ServerLimits.max_minutes,
        help="maximum duration of a call or a stream (default: %(default)s)",
    )
    parser.add_argument(
        "--max_streams",
        type=int,
        default=ServerLimits.max_streams,
        help="maximum number of concurrent streams (default: %(default)s)",
    )
    parser.add_argument(
        "--max_delay",
        type=float,
        default=ServerLimits.max_delay,
        help="queueing delay in seconds above which a request gets status 503 (default: %(default)s)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Serve the model that `arguments` name."""
    from speechbrain_ser.serving.launch import serve_model

    limits = ServerLimits(
        max_megabytes=arguments.max_megabytes,
        max_minutes=arguments.max_minutes,
        max_streams=arguments.max_streams,
        max_delay=arguments.max_delay,
    )
    server_options = ServerOptions(arguments.host, arguments.port, limits)
    serve_model(options.parse_classifier_options(arguments), server_options)
