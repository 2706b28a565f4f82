"""The `export` command."""

import argparse
from pathlib import Path

from speechbrain_ser.cli import options
from speechbrain_ser.config.model_source import resolve_model_directory

SUMMARY = "export a model to ONNX"
TAKES_OVERRIDES = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    options.add_model_arguments(parser)
    parser.add_argument(
        "--output_folder", type=Path, required=True, help="the directory for model.onnx and its example script"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Run the command with the parsed `arguments`."""
    from speechbrain_ser.inference.export import export_model

    export_model(resolve_model_directory(arguments.model), arguments.output_folder, arguments.trust_code)
