"""The `speechbrain-ser` command: argument parsing, and one call into the library for each subcommand."""

from speechbrain_ser.cli.dispatch import main

__all__ = ["main"]
