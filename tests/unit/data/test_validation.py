"""Validation of a user's rows and splits before training."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from speechbrain_ser import InputError
from speechbrain_ser.audio.recording import MAX_CLIP_SECONDS
from speechbrain_ser.data.segments import SPREADSHEET_TIME_HINT
from tests.support.common import run_cli
from tests.support.fake_corpora import generate_tone, write_clip, write_rows
from tests.support.prepared_datasets import SPEECH_RECIPE, load_dataset, read_rows, replace_columns


@pytest.fixture
def overlapping_table(table_copy):
    """Return a table whose split has half of the segments of person2 in test, and half in train."""
    replace_columns(table_copy, split=["test"] * 9 + ["train"] * 21 + ["valid"] * 6)
    return table_copy


def test_all_errors_are_listed_by_row(table_copy, run_cli_expecting_error):
    clip_directory = table_copy.parent / "clips"
    (clip_directory / "s1_anger_0.wav").unlink()
    (clip_directory / "s1_anger_1.wav").write_text("not audio")
    soundfile.write(clip_directory / "s1_fear_0.wav", np.zeros(8000), 8000, "ALAW")
    truncated_path = clip_directory / "s1_fear_1.wav"
    truncated_path.write_bytes(truncated_path.read_bytes()[:9000])
    for speaker in (3, 4, 5):
        shutil.copyfile(clip_directory / "s6_fear_0.wav", clip_directory / f"s{speaker}_fear_0.wav")
    rows = pd.read_csv(table_copy, dtype=str).assign(start="", stop="")
    rows["ID"] = "id" + rows.index.astype(str)
    rows.loc[4, ["start", "stop"]] = ["01:23:00", "01:25:00"]
    rows.loc[5, "ID"] = "id4"
    rows.loc[6, "label"] = "rare"
    rows.loc[7, "label"] = ""
    rows.loc[8, "speaker"] = ""
    rows.to_csv(table_copy, index=False)

    message = run_cli_expecting_error("train", SPEECH_RECIPE, table=table_copy, speech_encoder="never/loaded")
    expected_errors = {
        2: "does not exist",
        3: "cannot be decoded",
        4: "is silent",
        5: "truncated",
        6: SPREADSHEET_TIME_HINT,
        7: "already used by row 6",
        8: "'rare' has too few speakers",
        9: "label is empty",
        10: "speaker is empty",
        16: "identical audio",
    }
    for row_number, expected_error in expected_errors.items():
        row_lines = [line for line in message.splitlines() if f"row {row_number}" in line]
        assert expected_error in "\n".join(row_lines)


@pytest.mark.parametrize(("file_name", "has_hint"), [("long.wav", True), ("missing is outside.wav", False)])
def test_time_hint_depends_on_the_error_class(table_copy, file_name, has_hint):
    write_clip(table_copy.parent / "long.wav", seconds=MAX_CLIP_SECONDS + 60, rate=8000)
    rows = read_rows(table_copy).assign(start="", stop="")
    rows.loc[0, ["wav", "start", "stop"]] = [file_name, "00:00:00", str(MAX_CLIP_SECONDS + 60)]
    rows.to_csv(table_copy, index=False)
    with pytest.raises(InputError, match="row 2") as error:
        load_dataset(table=table_copy)
    assert (SPREADSHEET_TIME_HINT in str(error.value)) == has_hint


def test_skipped_rows_are_listed(table_copy):
    (table_copy.parent / "clips/s1_anger_0.wav").unlink()
    run_cli("prepare", SPEECH_RECIPE, table=table_copy, skip_bad_rows=True, output_folder="run")
    skipped = pd.read_csv("run/skipped.csv")
    assert skipped["ID"].tolist() == ["s1_anger_0"]
    assert skipped.columns.tolist() == ["ID", "origin", "problem"]


def test_stereo_needs_channel_or_role_channels(run_cli_expecting_error):
    rows = []
    for call in range(3):
        channels = [generate_tone((call, channel), 300 + 400 * channel, 2) for channel in range(2)]
        soundfile.write(f"{call}.wav", np.stack(channels, axis=1), 16000)
        for role in ("Caller", "Agent"):
            row = {"wav": f"{call}.wav", "speaker": f"{role}{call}", "role": role}
            rows += [row | {"label": start, "start": start, "stop": start + 1} for start in range(2)]
    table_path = write_rows(Path("calls.csv"), rows)
    assert "left, right, or mix" in run_cli_expecting_error("prepare", SPEECH_RECIPE, table=table_path)
    segments = load_dataset(table=table_path, role_channels="{caller: left, agent: 1}").segments
    assert segments["channel"].tolist() == segments["role"].map({"caller": 0, "agent": 1}).tolist()


def test_repeated_file_without_times_raises(table_copy):
    rows = read_rows(table_copy)
    replace_columns(table_copy, ID=rows.index, wav=rows["wav"].str.replace("_1.", "_0."))
    with pytest.raises(InputError, match="row 3: other rows name the same file"):
        load_dataset(table=table_copy, skip_bad_rows=True)


def test_speaker_overlap_ignores_spelling(table_copy):
    speakers = ["PERSON1"] * 3 + read_rows(table_copy)["speaker"][3:].tolist()
    replace_columns(table_copy, split=["test"] * 3 + ["train"] * 33, speaker=speakers)
    with pytest.raises(InputError, match=r"speaker 'PERSON1' occurs in both (train|valid) and test of fold 1"):
        load_dataset(table=table_copy)


def test_allowed_speaker_overlap_is_reported(overlapping_table):
    (note,) = load_dataset(table=overlapping_table, allow_shared_speakers=True).corpus.notes
    assert "1 of 6 speakers" in note
    assert "3 of 9 test segments (33%)" in note


def test_shared_group_is_never_allowed(overlapping_table):
    with pytest.raises(InputError, match="group 'c2' occurs in both train and test"):
        load_dataset(table=overlapping_table, allow_shared_speakers=True, group_by="call")


def test_shared_audio_raises_unless_skipped(overlapping_table):
    clip_directory = overlapping_table.parent / "clips"
    shutil.copyfile(clip_directory / "s1_fear_0.wav", clip_directory / "s3_fear_0.wav")
    with pytest.raises(InputError, match="identical audio"):
        load_dataset(table=overlapping_table, allow_shared_speakers=True)
    dataset = load_dataset(table=overlapping_table, allow_shared_speakers=True, skip_bad_rows=True)
    assert dataset.skipped["ID"].tolist() == ["s3_fear_0"]
