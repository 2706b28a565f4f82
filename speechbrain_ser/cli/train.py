"""The `train` command."""

import argparse

SUMMARY = "prepare, train and test every fold, and report"
TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    parser.add_argument("hparams", help="the recipe's YAML file")
    parser.add_argument("--dry_run", action="store_true", help="only list the pending work and its disk use")


def run_command(arguments: argparse.Namespace) -> None:
    """Train the recipe that `arguments` names."""
    from speechbrain_ser.experiments.train import train_recipe

    train_recipe(arguments.hparams, arguments.overrides, dry_run=arguments.dry_run)
