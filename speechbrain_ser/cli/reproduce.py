"""The `reproduce` command."""

import argparse

SUMMARY = "run the paper's experiments, then write its tables and figures"
TAKES_OVERRIDES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    parser.add_argument("corpora", nargs="+", metavar="CORPUS", help="a directory name in recipes/, such as CEMO")
    parser.add_argument(
        "--experiments", nargs="+", metavar="NAME", help="run only these experiments, as --dry_run names them"
    )
    parser.add_argument("--dry_run", action="store_true", help="only list the pending work and its disk use")


def run_command(arguments: argparse.Namespace) -> int:
    """Reproduce the studies that `arguments` names, and return the exit status: 1 if an experiment failed."""
    from speechbrain_ser.experiments.reproduction import reproduce_paper

    has_succeeded = reproduce_paper(
        arguments.corpora, arguments.overrides, experiment_names=arguments.experiments, dry_run=arguments.dry_run
    )
    return 0 if has_succeeded else 1
