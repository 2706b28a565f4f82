"""The `compare` command."""

import argparse
from pathlib import Path

from speechbrain_ser.cli import options

SUMMARY = "compare runs and other systems' predictions, with a paired test against the first"
TAKES_OVERRIDES = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN_OR_CSV",
        help="a run directory, a directory of runs, or another system's table with the columns ID and predicted",
    )
    parser.add_argument(
        "--split",
        choices=["test", "valid"],
        default="test",
        help="valid: select a run within each fold by its validation metric",
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="also write the table, with per-class recall, as .tex, .csv or .md"
    )
    parser.add_argument(
        "--names", nargs="+", default=[], metavar="NAME", help="a name for each row; the seeds of a recipe are one row"
    )
    parser.add_argument(
        "--label_map",
        help="maps a CSV's labels to the run's, as in '{ang: anger, other: null}'; null counts a prediction as wrong",
    )
    parser.add_argument("--columns", help="YAML mapping to a CSV's headers, such as '{ID: clip, predicted: emotion}'")
    parser.add_argument("--sheet", help="name of the worksheet to read, if a workbook has several")
    parser.add_argument("--encoding", help="text encoding of a CSV, such as cp1252 (default: utf-8)")


def run_command(arguments: argparse.Namespace) -> None:
    """Print the comparison of the runs and files that `arguments` names, and write it to any `--output`."""
    from speechbrain_ser.config.settings import TableSettings
    from speechbrain_ser.experiments.comparison import compare_systems

    table_settings = options.parse_settings(TableSettings, arguments)
    comparison = compare_systems(arguments.runs, arguments.split, arguments.names, arguments.output, table_settings)
    print(comparison.format_text())
    if arguments.output:
        print(f"\nTable: {arguments.output}")
