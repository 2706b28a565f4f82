"""The `alerts` command."""

import argparse
from pathlib import Path

from speechbrain_ser.cli import options

SUMMARY = "copy a model, with a threshold fitted to a false alert rate"
TAKES_OVERRIDES = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    options.add_model_arguments(parser)
    options.add_inference_arguments(parser)
    options.add_hardware_arguments(parser)
    parser.add_argument(
        "calls", nargs="+", type=Path, metavar="CALL", help="calm calls that the model was not trained on"
    )
    parser.add_argument("--per_hour", type=float, required=True, help="target false alerts per hour of calm calls")
    parser.add_argument("--output_folder", type=Path, required=True, help="the model directory to write")
    parser.add_argument(
        "--labels", nargs="+", default=[], metavar="LABEL", help="labels that raise an alert (default: fear and anger)"
    )
    parser.add_argument("--channels", nargs="+", help="channel indices from 0, left or right (default: all)")
    parser.add_argument(
        "--skip_training_calls", action="store_true", help="omit the calls that the model was trained on"
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from speechbrain_ser.analysis.alerts import AlertOptions, create_alert_model

    alert_options = AlertOptions(
        classifier=options.parse_classifier_options(arguments),
        false_alerts_per_hour=arguments.per_hour,
        labels=arguments.labels,
        channels=options.parse_channel_list(arguments.channels),
        skip_training_calls=arguments.skip_training_calls,
    )
    create_alert_model(arguments.calls, arguments.output_folder, alert_options)
    return 0
