"""The `labels` command."""

import argparse
from pathlib import Path

from speechbrain_ser.cli import options

SUMMARY = "merge annotators' files into one training table, and report their agreement"
TAKES_OVERRIDES = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    options.add_table_arguments(parser)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="one file or directory per annotator")
    parser.add_argument("--output", type=Path, required=True, help="the CSV file to write")
    parser.add_argument("--audio_folder", type=Path, help="directory of the recordings, if the files have no paths")
    parser.add_argument(
        "--selection",
        nargs="+",
        type=Path,
        default=[],
        metavar="DIR",
        help="the output directory of select, if it has moved",
    )
    parser.add_argument(
        "--analysis",
        nargs="+",
        type=Path,
        default=[],
        metavar="DIR",
        help="the output directory of analyze, which provides the speakers (default: the selection's)",
    )
    parser.add_argument(
        "--tiers", nargs="+", default=[], metavar="NAME", help="tiers, or Label Studio controls, that contain labels"
    )
    parser.add_argument(
        "--channel", default="", help="channel of labels that specify none: an index from 0, left, right or mix"
    )
    parser.add_argument("--label_map", help="rename or drop labels, as in '{angry: anger, unclear: null}'")
    parser.add_argument("--random_only", action="store_true", help="keep only the random sample, as a test set")


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command, and return its exit status: 1 if any label could not be imported."""
    from speechbrain_ser.annotation.label_import import LabelImportOptions, import_labels
    from speechbrain_ser.config.settings import TableSettings

    import_options = LabelImportOptions(
        audio_directory=arguments.audio_folder,
        selection_directories=arguments.selection,
        analysis_directories=arguments.analysis,
        label_tiers=arguments.tiers,
        default_channel=arguments.channel,
        random_only=arguments.random_only,
        table_settings=options.parse_settings(TableSettings, arguments),
    )
    result = import_labels(arguments.files, arguments.output, import_options)
    return 1 if result.rejected_annotations else 0
