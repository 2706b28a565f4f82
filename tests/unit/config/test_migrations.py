"""The upgrade of `run.json`, `metrics.json` and `hyperparams.yaml` from formats 1 to 3."""

from pathlib import Path

import pytest

from speechbrain_ser.config import run_inputs
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.migrations import FORMAT_VERSION, migrate_metrics, migrate_run_record
from speechbrain_ser.config.run_directory import Run
from tests.support.common import REPOSITORY_ROOT, build_arguments

STORED_DIRECTORY = REPOSITORY_ROOT / "tests/data/stored"


@pytest.mark.parametrize(
    ("phrase", "expected_key"),
    [
        ("segment IDs", "segment_ids"),
        ("sources and their weights", "sources"),
        ("audio", "audio"),
        ("coders' votes, or their audio", "votes"),
        ("weights of encoder 2", "encoder_weights:2"),
        ("weights of the recogniser", "asr_weights"),
        ("source of heads/custom.py", "user_code:heads/custom.py"),
        ("runs that it builds on", "legacy_member_runs"),
        ("code of speechbrain_ser", "legacy_package_code"),
    ],
)
def test_phrase_becomes_stable_key(phrase, expected_key):
    record = migrate_run_record({"format_version": 3, "settings": {}, "inputs": {phrase: "digest"}})
    assert record == {"format_version": FORMAT_VERSION, "settings": {}, "inputs": {expected_key: "digest"}}


@pytest.mark.parametrize(
    ("first_version", "second_version", "is_comparable"), [(1, 1, True), (1, 2, False), (1, 4, False), (3, 4, True)]
)
def test_format_1_audio_compares_only_with_itself(first_version, second_version, is_comparable):
    first = migrate_metrics({"format_version": first_version, "data_digests": {"audio": "a"}})
    second = migrate_metrics({"format_version": second_version, "data_digests": {"audio": "b"}})
    assert run_inputs.has_different_audio(first["data_digests"], second["data_digests"]) == is_comparable


@pytest.mark.parametrize(("name", "expected"), [("version_1/paper", True), ("version_2/paper", False)])
def test_only_format_1_lacks_output_records(name, expected):
    assert Run(STORED_DIRECTORY / name).outputs.overwrite_unrecorded == expected


def test_stored_yaml_matches_stored_settings():
    run = Run(STORED_DIRECTORY / "version_3/lora")
    overrides = build_arguments(speech_mode="top_layers", text_mode="frozen")
    recipe = load_recipe(run.directory / "hyperparams.yaml", overrides)
    changed_keys = recipe.find_differences(run.read_record()["settings"]).keys()
    assert changed_keys - {"speech_encoder", "text_encoder"} == {"speech_mode", "text_mode"}
    assert recipe.find_differences({}).keys().isdisjoint({"speech_model", "text_model"})


@pytest.mark.parametrize("name", ["recipe.yaml", "hyperparams.yaml"])
@pytest.mark.parametrize("lines", ["  lora_rank: 4\n", "  lora_rank: !ref <lora_rank>\nlora_rank: 4\n"])
def test_user_class_keeps_lora_rank(name, lines):
    Path("run.json").touch()
    Path(name).write_text(f"speech_model: !name:builtins.dict\n{lines}")
    assert load_recipe(name).build_objects("speech_model")["speech_model"].keywords == {"lora_rank": 4}
