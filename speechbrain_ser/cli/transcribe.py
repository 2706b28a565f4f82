"""The `transcribe` command."""

import argparse
from pathlib import Path

from speechbrain_ser.cli import options

SUMMARY = "add an asr_text column to a table, with WER if it has text"
TAKES_OVERRIDES = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    options.add_hardware_arguments(parser)
    options.add_table_arguments(parser)
    options.add_worker_arguments(parser)
    parser.add_argument("table", type=Path, help="a segment table with a wav column")
    parser.add_argument("--output", type=Path, required=True, help="the CSV file to write")
    parser.add_argument("--model", default="openai/whisper-small", help="hub name or directory (default: %(default)s)")
    parser.add_argument("--language", help="a code such as fr (default: detected for each segment)")
    parser.add_argument(
        "--beams",
        type=int,
        default=1,
        choices=range(1, 11),
        metavar="N",
        help="beam size; 5 is more accurate, but slower",
    )
    parser.add_argument("--cache_folder", type=Path, help="the directory of the transcript cache")


def run_command(arguments: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    from speechbrain_ser.asr.table_transcription import TranscriptionOptions, transcribe_table
    from speechbrain_ser.config.settings import TableSettings, WorkerSettings

    transcription_options = TranscriptionOptions(
        model=arguments.model,
        language=arguments.language,
        beam_count=arguments.beams,
        device=arguments.device,
        precision=arguments.precision,
        worker_settings=options.parse_settings(WorkerSettings, arguments),
        table_settings=options.parse_settings(TableSettings, arguments),
    )
    return transcribe_table(arguments.table, arguments.output, transcription_options)
