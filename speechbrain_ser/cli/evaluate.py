"""The `evaluate` command."""

import argparse
from pathlib import Path

from speechbrain_ser.cli import options

SUMMARY = "score a trained model on another labelled table"
TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    options.add_model_arguments(parser)
    options.add_inference_arguments(parser)
    options.add_hardware_arguments(parser)
    options.add_table_arguments(parser)
    parser.add_argument("table", type=Path, help="a labelled table, or a corpus recipe (YAML)")
    parser.add_argument(
        "--output_folder", type=Path, required=True, help="the directory for predictions and the report"
    )
    parser.add_argument(
        "--label_map",
        help="maps the table's labels to the model's, as in '{angry: anger, calm: null}'; "
        "it also renames the labels of a transformers checkpoint",
    )
    parser.add_argument("--group_by", help="the column to bootstrap over, if the table has no speakers")
    parser.add_argument(
        "--report_by",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="also report the results by these columns, with intervals",
    )
    parser.add_argument(
        "--conditions",
        nargs="+",
        default=[],
        metavar="NAME",
        help="also score under these augmentations: gsm, noise_10db, ...",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Evaluate the model that `arguments` names."""
    from speechbrain_ser.config.settings import TableSettings
    from speechbrain_ser.experiments.evaluation import EvaluationOptions, evaluate_model

    evaluation_options = EvaluationOptions(
        data_path=arguments.table,
        output_directory=arguments.output_folder,
        table_settings=options.parse_settings(TableSettings, arguments),
        conditions=arguments.conditions,
        overrides=arguments.overrides,
        report_by=arguments.report_by,
    )
    evaluate_model(options.parse_classifier_options(arguments), evaluation_options)
