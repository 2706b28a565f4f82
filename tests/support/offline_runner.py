"""A script that runs one command per input line, and records the hosts that each tries to contact.

Its arguments are the URL and the checksum of a speaker encoder package. Each input line is a JSON list of command-line
arguments, and each output line is a JSON object with `status`, `output` and `addresses`.
"""

import contextlib
import io
import json
import os
import sys
from unittest.mock import patch

addresses = []


def record_address(event, arguments):
    """Record the host of a socket audit `event`, and reject any but the loopback address."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    addresses.append(host)
    if host != "127.0.0.1":
        raise OSError(f"The test allows no connection to {host}.")


def run_commands(package_url, package_checksum):
    sys.addaudithook(record_address)  # before the imports, which must not use the network either

    from speechbrain_ser import cli
    from speechbrain_ser.diarization import embedding

    embedding.WHEEL_URL = package_url
    embedding.WHEEL_HASH = package_checksum
    patch("speechbrain_ser.vad.silero.contains_speech", return_value=True).start()  # the clips are tones
    patch("speechbrain_ser.asr.transcriber.measure_longest_speech", return_value=1.0).start()
    patch("speechbrain_ser.serving.app.Server.run").start()  # return after start-up

    for line in sys.stdin:
        addresses.clear()
        embedding.load_speaker_encoder.cache_clear()
        output = io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            status = cli.main(json.loads(line))
        print(json.dumps({"status": status, "output": output.getvalue(), "addresses": addresses}), flush=True)


if __name__ == "__main__":
    run_commands(*sys.argv[1:])
    os._exit(0)  # finalizing the interpreter takes seconds after an export
