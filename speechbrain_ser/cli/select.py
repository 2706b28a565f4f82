"""The `select` command."""

import argparse
from pathlib import Path

from speechbrain_ser.cli import options

SUMMARY = "select the segments to label next, and export them for annotators"
TAKES_OVERRIDES = False
FORMATS = ("xlsx", "textgrid", "elan", "label-studio")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    options.add_table_arguments(parser)
    parser.add_argument("analysis", type=Path, help="the output directory of analyze")
    parser.add_argument("--count", type=int, required=True, metavar="N", help="number of segments to select")
    parser.add_argument(
        "--output_folder",
        type=Path,
        required=True,
        help="output directory; segments selected in its sibling directories are excluded",
    )
    parser.add_argument(
        "--format", nargs="+", choices=FORMATS, default=["xlsx"], dest="formats", help="export formats (default: xlsx)"
    )
    parser.add_argument(
        "--labelled",
        nargs="+",
        type=Path,
        default=[],
        metavar="TABLE",
        help="tables or selection directories whose segments are excluded",
    )
    parser.add_argument(
        "--labels", nargs="+", default=[], metavar="LABEL", help="labels offered to annotators (default: the model's)"
    )
    parser.add_argument(
        "--random_share",
        type=float,
        default=0.2,
        help="fraction sampled uniformly, for class priors and unbiased scores (default: %(default)s)",
    )
    parser.add_argument(
        "--per_call",
        type=int,
        metavar="N",
        help="maximum segments per call, which only the random sample may exceed (default: twice an even split)",
    )
    parser.add_argument(
        "--context", type=float, default=5, help="seconds of audio before and after a clip (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of the random sample (default: %(default)s)")


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from speechbrain_ser.annotation.selection_export import SelectionOptions, export_selection
    from speechbrain_ser.config.settings import TableSettings

    selection_options = SelectionOptions(
        count=arguments.count,
        formats=arguments.formats,
        labelled_paths=arguments.labelled,
        labels=arguments.labels,
        random_fraction=arguments.random_share,
        per_call=arguments.per_call,
        context_seconds=arguments.context,
        seed=arguments.seed,
        table_settings=options.parse_settings(TableSettings, arguments),
    )
    export_selection(arguments.analysis, arguments.output_folder, selection_options)
    return 0
