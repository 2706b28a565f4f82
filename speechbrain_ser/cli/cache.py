"""The `cache` command."""

import argparse
from pathlib import Path

SUMMARY = "show the size of the disk cache, or clear it"
TAKES_OVERRIDES = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    parser.add_argument(
        "action",
        nargs="?",
        choices=["show", "clear"],
        default="show",
        help="show lists the size and entry count of each namespace; clear deletes every entry (default: show)",
    )
    parser.add_argument(
        "--cache_folder",
        type=Path,
        help="cache directory (default: $SPEECHBRAIN_SER_CACHE, or ~/.cache/speechbrain_ser)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Show or clear the cache, as `arguments` specifies."""
    from speechbrain_ser.storage.cache_maintenance import clear_cache, print_cache_usage

    if arguments.action == "clear":
        clear_cache(arguments.cache_folder)
    else:
        print_cache_usage(arguments.cache_folder)
