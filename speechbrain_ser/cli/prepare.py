"""The `prepare` command."""

import argparse

SUMMARY = "validate the data, and write only the manifests and corpus statistics"
TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    parser.add_argument("hparams", help="the recipe's YAML file")


def run_command(arguments: argparse.Namespace) -> None:
    """Prepare the data of the recipe that `arguments` names."""
    from speechbrain_ser.experiments.preparation import prepare_recipe

    prepare_recipe(arguments.hparams, arguments.overrides)
