"""The `fetch` command."""

import argparse

SUMMARY = "download every encoder and ASR model that a plan needs"
TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    parser.add_argument(
        "plans",
        nargs="+",
        metavar="PLAN",
        help="a YAML file, a corpus to reproduce, or a MODEL, such as starter",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Download the models of the plans that `arguments` names."""
    from speechbrain_ser.experiments.fetching import fetch_models

    fetch_models(arguments.plans, arguments.overrides)
