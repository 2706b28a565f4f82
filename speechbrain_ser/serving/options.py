"""The options of the server. This module imports neither torch nor FastAPI."""

from dataclasses import asdict, dataclass, field

from speechbrain_ser.errors import InputError

# The token is not a command-line option, because every user of the machine can read those.
TOKEN_ENVIRONMENT_VARIABLE = "SPEECHBRAIN_SER_TOKEN"


@dataclass(frozen=True)
class ServerLimits:
    """The limits above which the server rejects a request or closes a stream. Each must be positive.

    Attributes
    ----------
    max_megabytes : float
        Maximum size of a request body.
    max_minutes : float
        Maximum duration of a call or a stream.
    max_streams : int
        Maximum number of concurrent streams.
    max_delay : float
        Maximum estimated queueing delay, in seconds. Above it, a request gets status 503.
    """

    max_megabytes: float = 100
    max_minutes: float = 240
    max_streams: int = 32
    max_delay: float = 5

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not value > 0:  # also true for NaN
                raise InputError(f"--{name} must be above 0, not {value:g}.")


@dataclass(frozen=True)
class ServerOptions:
    """The address and the limits of the server.

    Attributes
    ----------
    host : str
        Address to listen on. A non-loopback address requires a token in `TOKEN_ENVIRONMENT_VARIABLE`.
    port : int
        TCP port. 0 selects a free port.
    limits : ServerLimits
        Limits on requests and streams.
    """

    host: str = "127.0.0.1"
    port: int = 8000
    limits: ServerLimits = field(default_factory=ServerLimits)
