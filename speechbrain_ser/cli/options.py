"""Arguments that several commands share, and their conversion to typed options.

Slow imports are inside the functions, so that `--help` starts quickly.
"""

import argparse
import re
from typing import TYPE_CHECKING

from speechbrain_ser.config.model_source import resolve_model_directory
from speechbrain_ser.errors import InputError

if TYPE_CHECKING:
    from speechbrain_ser.config.settings import SettingsSection
    from speechbrain_ser.inference.options import ClassifierOptions

SLURM_OPTION_HELP = {
    "partition": "Slurm partition to submit to",
    "account": "Slurm account to charge",
    "qos": "Slurm quality of service",
    "constraint": "node features that each job requires, such as a100",
    "gres": "generic resources of each job, such as gpu:1",
    "time": "time limit of each job in minutes; a job that reaches it is requeued (default: 1200)",
    "cpus": "number of CPU cores for each job (default: 4)",
    "mem": "memory of each job, such as 32G",
    "setup": "shell command, or YAML list of commands, to run at the start of each job",
}


def add_hardware_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--device` and `--precision` to `parser`."""
    parser.add_argument(
        "--device", default="auto", help="torch device, such as cpu or cuda:0 (default: auto, CUDA if it is available)"
    )
    parser.add_argument(
        "--precision",
        default="auto",
        choices=["auto", "fp32", "bf16", "fp16", "int8"],
        help="numeric precision of the model (default: auto, the fastest that suits the model and the device)",
    )


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that control how a table is read to `parser`."""
    parser.add_argument(
        "--columns", help="YAML mapping from column names to the table's headers, such as '{wav: Fichier}'"
    )
    parser.add_argument("--sheet", help="name of the worksheet to read, if the workbook has several")
    parser.add_argument("--encoding", help="text encoding of a CSV or TSV table, such as cp1252 (default: utf-8)")
    parser.add_argument(
        "--role_channels", help="YAML mapping from speaker roles to channel indices, such as '{caller: 0, agent: 1}'"
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the model and `--trust_code` to `parser`."""
    parser.add_argument(
        "model",
        help="a model directory such as RUN/model, a transformers audio-classification checkpoint, "
        "the hub id of either, or starter for the bundled model",
    )
    parser.add_argument(
        "--trust_code", action="store_true", help="allow the model to import and run the Python code in its directory"
    )


def add_inference_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that change a model's predictions to `parser`."""
    parser.add_argument(
        "--class_shares",
        help="YAML mapping of expected class priors, such as '{neutral: 0.85}'; other classes share the remainder",
    )
    parser.add_argument("--asr_model", help="hub name or directory of the Whisper model that transcribes the speech")
    parser.add_argument("--language", help="language code of the speech for ASR, such as fr (default: the model's)")
    parser.add_argument(
        "--keep_non_speech", action="store_true", help="also classify segments in which VAD detects no speech"
    )


def add_worker_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that distribute work over processes to `parser`."""
    parser.add_argument("--jobs", type=int, metavar="N", help="number of worker processes, local or on Slurm")
    parser.add_argument(
        "--launcher",
        choices=["none", "local", "slurm"],
        help="how workers start: local runs one for each GPU, or for every four CPU cores; slurm submits a job array",
    )
    slurm_group = parser.add_argument_group("Slurm options, for --launcher slurm")
    for key, help_text in SLURM_OPTION_HELP.items():
        metavar = "MINUTES" if key == "time" else key.upper()
        slurm_group.add_argument(f"--slurm_{key}", metavar=metavar, help=help_text)


def parse_settings[Section: SettingsSection](section: type[Section], arguments: argparse.Namespace) -> Section:
    """Parse as YAML, and validate, the `arguments` that have the name of a field of `section`."""
    from speechbrain_ser.config.loading import parse_override_entry
    from speechbrain_ser.config.settings import validate_settings
    from speechbrain_ser.config.yaml_entries import load_entries

    entries = [
        parse_override_entry(key, str(value))
        for key, value in vars(arguments).items()
        if key in section.model_fields and value is not None
    ]
    values = load_entries(entries, "command line") if entries else {}
    return validate_settings(section, values, "command line")


def parse_classifier_options(arguments: argparse.Namespace) -> ClassifierOptions:
    """Collect the model, inference and hardware options from `arguments`."""
    from speechbrain_ser.config.settings import TaskSettings
    from speechbrain_ser.inference.options import ClassifierOptions

    return ClassifierOptions(
        model_directory=resolve_model_directory(arguments.model),
        device=arguments.device,
        precision=arguments.precision,
        class_shares=parse_settings(TaskSettings, arguments).class_shares,
        asr_model=arguments.asr_model,
        language=arguments.language,
        trust_code=arguments.trust_code,
        keep_non_speech=arguments.keep_non_speech,
    )


def parse_channel_list(values: list[str] | None) -> list[int] | None:
    """Convert the values of `--channels` to sorted channel indices, or to None for all channels."""
    from speechbrain_ser.data.parsing import parse_channel

    error = InputError("--channels takes channel indices from 0, left or right.")
    names = re.findall(r"[^\s,\[\]]+", " ".join(values or []))
    try:
        channels = sorted({int(parse_channel(name)) for name in names})
    except ValueError:
        raise error from None
    if any(channel < 0 for channel in channels):
        raise error
    return channels or None
