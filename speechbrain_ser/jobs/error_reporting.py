"""Logging, signal handling and exit statuses for a command or a child job."""

import logging
import signal
from collections.abc import Callable

from speechbrain_ser.errors import describe_error

EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130


def _configure_logging() -> logging.Logger:
    """Send the package's log to stderr only, and return its logger."""
    logger = logging.getLogger("speechbrain_ser")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    return logger


def run_with_error_reporting(function: Callable[[], int | None], command: str | None = None) -> int:
    """Call `function` with logging to stderr, and report expected errors without a traceback.

    During the call, SIGTERM raises `KeyboardInterrupt`, as SIGINT does.

    Arguments
    ---------
    function : Callable
        The body of the command. It returns an exit status, or None for 0.
    command : str or None
        The subcommand's name, which selects the advice for an out-of-memory error.

    Returns
    -------
    int
        The exit status: that of `function`, `EXIT_FAILURE` or `EXIT_INTERRUPTED`.
    """
    logger = _configure_logging()
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return function() or 0
    except KeyboardInterrupt:
        logger.error("Interrupted. Run the same command to resume from the saved state.")
        return EXIT_INTERRUPTED
    except Exception as error:
        message = describe_error(error, command)
        if message is None:
            raise
        logger.error("error: %s", message)
        return EXIT_FAILURE
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
