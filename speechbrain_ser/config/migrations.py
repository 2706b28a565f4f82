"""Upgrades of the files that earlier releases stored in a run directory. They apply on loading; no file is rewritten.

Format 1 predates the records of written outputs, and decoded compressed audio to different samples. Formats 1 to 3
key the input digests by English phrases, and may store `lora_rank`, the option of a removed fine-tuning mode.
"""

import re
from collections.abc import Mapping
from typing import Any

from speechbrain_ser.config import run_inputs

FORMAT_VERSION = 4  # of run.json and metrics.json

_INPUT_KEYS_BY_PHRASE = {
    "segment IDs": run_inputs.SEGMENT_IDS,
    "sources and their weights": run_inputs.SOURCES,
    "coders' votes, or their audio": run_inputs.VOTES,
    "weights of the recogniser": run_inputs.ASR_WEIGHTS,
    # This digest covers the members' English keys, so it cannot equal one that is computed now.
    "runs that it builds on": run_inputs.LEGACY_MEMBER_RUNS,
    # Code that wrote an earlier format is an earlier release, never a local edit of this one.
    "code of speechbrain_ser": run_inputs.LEGACY_PACKAGE_CODE,
}
_ENCODER_LORA_RANK_PATTERN = re.compile(r"(speechbrain_ser\.models\.load_\w+_encoder.*\n(?: .*\n)*?) +lora_rank:.*")


def migrate_run_record(record: dict[str, Any]) -> dict[str, Any]:
    """Upgrade `record`, the content of a `run.json`, to `FORMAT_VERSION`."""
    stored_version = record["format_version"]
    if stored_version == FORMAT_VERSION:
        return record
    migrated = record | {"format_version": FORMAT_VERSION}
    # A run.json of another program may lack these keys.
    if "settings" in record:
        migrated["settings"] = _migrate_settings(record["settings"])
    if "inputs" in record:
        migrated["inputs"] = _migrate_digests(record["inputs"])
    if stored_version == 1:
        migrated["has_output_records"] = False
    return migrated


def migrate_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """Upgrade `metrics`, the content of a `metrics.json` from `train` or `evaluate`, to `FORMAT_VERSION`."""
    stored_version = metrics["format_version"]
    if stored_version == FORMAT_VERSION:
        return metrics
    migrated = metrics | {"format_version": FORMAT_VERSION}
    if "data_digests" in metrics:
        digests = _migrate_digests(metrics["data_digests"])
        if stored_version == 1 and run_inputs.AUDIO in digests:
            digests[run_inputs.LEGACY_AUDIO] = digests.pop(run_inputs.AUDIO)
        migrated["data_digests"] = digests
    if "encoders" in metrics:
        migrated["encoders"] = [_migrate_encoder(encoder) for encoder in metrics["encoders"]]
    return migrated


def migrate_yaml(text: str) -> str:
    """Remove `lora_rank` from `text`, the content of a run's `hyperparams.yaml`.

    A user-defined class keeps an argument of that name, and the top-level key that the argument refers to.
    """
    text = _ENCODER_LORA_RANK_PATTERN.sub(r"\1", text)
    if "<lora_rank>" in text:
        return text
    return re.sub(r"(?m)^lora_rank:.*", "", text)


def _migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    migrated = {key: value for key, value in settings.items() if key != "lora_rank"}
    for key in ("speech_model", "text_model"):
        if key in migrated:
            migrated[key] = re.sub(r" lora_rank: (!ref )?\S+", "", migrated[key])
    return migrated


def _migrate_digests(digests: Mapping[str, str]) -> dict[str, str]:
    return {_migrate_input_key(phrase): digest for phrase, digest in digests.items()}


def _migrate_input_key(phrase: str) -> str:
    if match := re.fullmatch(r"weights of encoder (\d+)", phrase):
        return run_inputs.format_encoder_weights_key(int(match[1]))
    if match := re.fullmatch(r"source of (.+)", phrase):
        return run_inputs.format_user_code_key(match[1])
    return _INPUT_KEYS_BY_PHRASE.get(phrase, phrase)


def _migrate_encoder(encoder: dict[str, Any]) -> dict[str, Any]:
    """Give the removed mode its display name: reports print a mode that they do not recognise verbatim."""
    if encoder.get("mode") == "lora":
        return encoder | {"mode": "LoRA"}
    return encoder
