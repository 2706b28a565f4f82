"""The `predict` command."""

import argparse
from pathlib import Path

from speechbrain_ser.cli import options

SUMMARY = "classify clips: audio files, directories or a table"
TAKES_OVERRIDES = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    options.add_model_arguments(parser)
    options.add_inference_arguments(parser)
    options.add_hardware_arguments(parser)
    options.add_table_arguments(parser)
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="audio files and directories, or one segment table"
    )
    parser.add_argument("--output", type=Path, required=True, help="the CSV file to write")
    parser.add_argument(
        "--embeddings", type=Path, metavar="FILE.npz", help="also write the arrays ID and embeddings to this file"
    )
    parser.add_argument(
        "--label_map", help="renames the labels of a transformers checkpoint, as in '{ang: anger, other: null}'"
    )
    parser.add_argument(
        "--channel", help="the channel of files whose channels differ: an index from 0, left, right or mix"
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command with the parsed `arguments`, and return its exit status."""
    from speechbrain_ser.config.settings import TableSettings
    from speechbrain_ser.inference.prediction_table import write_predictions

    return write_predictions(
        classifier_options=options.parse_classifier_options(arguments),
        input_paths=arguments.inputs,
        output_path=arguments.output,
        table_settings=options.parse_settings(TableSettings, arguments),
        default_channel=arguments.channel,
        embeddings_path=arguments.embeddings,
    )
