"""Selecting a subcommand and running it."""

import argparse
import gc
import importlib
import io
import sys
from collections.abc import Sequence

from speechbrain_ser.jobs.error_reporting import run_with_error_reporting

COMMANDS = {
    name: importlib.import_module(f"speechbrain_ser.cli.{name}")
    for name in (
        "train",
        "prepare",
        "transcribe",
        "reproduce",
        "compare",
        "evaluate",
        "predict",
        "analyze",
        "alerts",
        "select",
        "labels",
        "serve",
        "export",
        "fetch",
        "cache",
    )
}
OVERRIDES_HELP = (
    "Any YAML key can be overridden as --key value; hparams/w2v2_flaubert_model_fusion.yaml lists them all."
)


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of every subcommand."""
    parser = argparse.ArgumentParser(
        prog="speechbrain-ser", description="Recognize emotion from speech and its transcripts."
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        epilog = OVERRIDES_HELP if command.TAKES_OVERRIDES else None
        subparser = subparsers.add_parser(
            name, help=command.SUMMARY, description=command.SUMMARY, epilog=epilog, allow_abbrev=False
        )
        command.add_arguments(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that `argv` names, by default from `sys.argv`, and return its exit status."""
    parser = build_parser()
    arguments, unknown_arguments = parser.parse_known_args(argv)
    command_name = vars(arguments).pop("command")
    command = COMMANDS[command_name]
    if command.TAKES_OVERRIDES:
        arguments.overrides = unknown_arguments
    elif unknown_arguments:
        parser.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
    # Importing torch creates a million long-lived objects, which the garbage collector would scan repeatedly.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's encoding may lack a label's or a path's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    return run_with_error_reporting(lambda: command.run_command(arguments), command_name)
