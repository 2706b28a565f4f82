"""The `analyze` command."""

import argparse
from pathlib import Path

from speechbrain_ser.cli import options

SUMMARY = "segment, diarize and classify complete recordings"
TAKES_OVERRIDES = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    options.add_model_arguments(parser)
    options.add_inference_arguments(parser)
    options.add_hardware_arguments(parser)
    options.add_worker_arguments(parser)
    parser.add_argument("calls", nargs="+", type=Path, metavar="CALL", help="audio files or directories")
    parser.add_argument("--output_folder", type=Path, required=True, help="the analysis directory, new or existing")
    parser.add_argument("--channels", nargs="+", help="channel indices from 0, left or right (default: all)")
    parser.add_argument("--transcribe", action="store_true", help="run ASR even if the model has no text input")
    parser.add_argument(
        "--speakers", type=int, metavar="N", help="speaker count of a single-channel recording, if known"
    )
    parser.add_argument(
        "--role_channels", help="the channel of each role, as in '{caller: 0, agent: 1}' (default: inferred)"
    )
    parser.add_argument(
        "--people",
        type=Path,
        metavar="TABLE",
        help="speaker overrides, with the columns call and agent, or call, voice and role",
    )
    parser.add_argument(
        "--rank_by", nargs="+", default=[], metavar="LABEL", help="labels that rank the index (default: fear and anger)"
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command, and return its exit status: 1 if any call failed."""
    from speechbrain_ser.analysis.analyze import analyze
    from speechbrain_ser.config.settings import TableSettings, WorkerSettings

    result = analyze(
        options.parse_classifier_options(arguments),
        arguments.calls,
        arguments.output_folder,
        channels=options.parse_channel_list(arguments.channels),
        transcribe=arguments.transcribe,
        speakers=arguments.speakers,
        role_channels=options.parse_settings(TableSettings, arguments).role_channels,
        people=arguments.people,
        rank_by=arguments.rank_by,
        workers=options.parse_settings(WorkerSettings, arguments),
        load_segments=False,
    )
    if result.page_path:
        print(f"Open {result.page_path}")
    return result.exit_status
