"""Speakers and recordings that recur in several sources, or under several spellings."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from speechbrain_ser import InputError
from speechbrain_ser.data.folds import SPLITS
from speechbrain_ser.data.schema import MANIFEST_GROUP_COLUMN, SOURCE_LOCATION_COLUMN
from tests.support import fake_corpora
from tests.support.common import run_cli
from tests.support.prepared_datasets import SPEECH_RECIPE, load_dataset

BOTH_TESTED = "[{table: first.csv}, {table: second.csv}]"
SECOND_TRAIN_ONLY = "[{table: first.csv}, {table: second.csv, train_only: true}]"


def write_source(name, calls, start=0, speaker_format="person {call} {channel}", wav_format="calls/{call}.wav"):
    """Write `<name>.csv` with two segments from each channel of `calls`. `text` identifies the true speaker."""
    rows = []
    for call in calls:
        path = Path(wav_format.format(call=call))
        path.parent.mkdir(exist_ok=True)
        channels = [fake_corpora.generate_tone((call, index), pitch=200 + 130 * index, seconds=4) for index in range(2)]
        soundfile.write(path, np.rint(np.stack(channels, axis=1) * 32767).astype(np.int16), 16000)
        for channel, (offset, label) in itertools.product(range(2), enumerate(["anger", "neutral"])):
            rows.append(
                {
                    "wav": path,
                    "channel": channel,
                    "start": start + offset,
                    "stop": start + offset + 1,
                    "label": label,
                    "speaker": speaker_format.format(call=call, channel=channel),
                    "text": f"{call} {channel}",
                }
            )
    return fake_corpora.write_rows(Path(f"{name}.csv"), rows)


def assert_disjoint_splits(dataset, column="text"):
    """Assert that no value of `column` occurs in two splits of any fold of `dataset`."""
    for fold in dataset.folds:
        split_values = [set(dataset.segments[column].iloc[rows]) for rows in fold.get_splits().values()]
        assert all(split_values)
        for first_values, second_values in itertools.combinations(split_values, 2):
            assert first_values.isdisjoint(second_values)


def count_groups(sources):
    return load_dataset(sources=sources, source_folds="by_speaker").segments["group"].nunique()


@pytest.mark.parametrize("modalities", ["speech", "text"])
@pytest.mark.parametrize("source_folds", ["by_speaker", "leave_one_out"])
@pytest.mark.parametrize(("sources", "test_segment_count"), [(BOTH_TESTED, 48), (SECOND_TRAIN_ONLY, 24)])
@pytest.mark.parametrize("speaker_format", ["Person_{call}_{channel}", "renamed {call} {channel}"])
def test_copied_channels_stay_in_one_split(modalities, source_folds, sources, test_segment_count, speaker_format):
    write_source("first", range(6))
    write_source("second", range(3, 9), start=2, speaker_format=speaker_format, wav_format="copies/other {call}.flac")
    dataset = load_dataset(sources=sources, source_folds=source_folds, modalities=modalities)
    assert_disjoint_splits(dataset)
    assert sum(len(fold.test) for fold in dataset.folds) == test_segment_count
    notes = " ".join(dataset.corpus.notes)
    assert "6 speakers or groups" in notes
    excludes_rows = sources == SECOND_TRAIN_ONLY or source_folds == "leave_one_out"
    assert ("does not train on" in notes) == excludes_rows


def test_equal_speaker_ids_are_one_speaker():
    write_source("first", range(10, 16), speaker_format="{call}")
    rows = pd.read_csv(write_source("second", range(20, 26), speaker_format="{call}"))
    rows.assign(speaker=rows["speaker"] - 10).to_csv("second.csv", index=False)
    dataset = load_dataset(sources=BOTH_TESTED, source_folds="by_speaker")
    assert dataset.segments["speaker"].nunique() == 6
    assert_disjoint_splits(dataset, "speaker")
    with pytest.raises(InputError, match=r"Set source_folds: by_speaker; or.*give them different IDs"):
        load_dataset(sources=BOTH_TESTED)


def test_agent_id_matches_speaker_id():
    write_source("first", range(6), speaker_format="A{call}")
    rows = pd.read_csv(write_source("second", range(6, 12)))
    rows["call"] = rows["wav"]
    rows["role"] = rows["channel"].map({0: "agent", 1: "caller"})
    rows["agent"] = "A0"
    rows.drop(columns="speaker").to_csv("second.csv", index=False)
    segments = load_dataset(sources=BOTH_TESTED, source_folds="by_speaker").segments
    assert set(segments["group"][segments["role"] == "agent"]) == {"first/A0"}


def test_group_ids_match_only_other_group_ids():
    for name, calls in [("first", range(6)), ("second", range(6, 12))]:
        rows = pd.read_csv(write_source(name, calls, speaker_format="{call}"))
        rows.assign(site=rows["speaker"] % 6).to_csv(f"{name}.csv", index=False)
    assert count_groups("[{table: first.csv, group_by: site}, {table: second.csv, group_by: site}]") == 6
    assert count_groups("[{table: first.csv}, {table: second.csv, group_by: site}]") == 12


def test_corpus_listed_twice_shares_speakers():
    fake_corpora.write_ravdess(Path("clips"))
    first_source = "{name: a, corpus: RAVDESS, data_folder: clips, labels: [angry]}"
    second_source = "{name: b, corpus: RAVDESS, data_folder: clips, labels: [neutral]}"
    assert count_groups(f"[{first_source}, {second_source}]") == 24


def test_manifests_load_unless_a_channel_leaks():
    write_source("first", range(6))
    write_source("second", range(6), start=2, speaker_format="renamed {call} {channel}")
    run_cli("prepare", SPEECH_RECIPE, sources=BOTH_TESTED, source_folds="by_speaker", output_folder="run")
    assert_disjoint_splits(load_dataset(manifests="run/manifests"))

    manifests = {split: pd.read_csv(f"run/manifests/fold_1/{split}.csv") for split in SPLITS}
    is_moved = manifests["test"]["source"] == "second"
    manifests["train"] = pd.concat([manifests["train"], manifests["test"][is_moved]])
    manifests["test"] = manifests["test"][~is_moved]
    Path("leaking").mkdir()
    for split, rows in manifests.items():
        rows.drop(columns=MANIFEST_GROUP_COLUMN).to_csv(f"leaking/{split}.csv", index=False)
    with pytest.raises(InputError, match="two sources share a recording channel"):
        load_dataset(manifests="leaking")


@pytest.mark.parametrize("column", ["speaker", "site", "agent"])
def test_ambiguous_ids_in_one_table_raise(column):
    rows = pd.read_csv(write_source("first", range(6)))
    rows = rows.assign(site=rows["speaker"], agent=rows["speaker"], call=rows["wav"], role="agent")
    rows.loc[[0, 5], column] = ["Hélène", "Helene"]
    if column == "agent":
        rows = rows.drop(columns="speaker")
    rows.to_csv("first.csv", index=False)
    with pytest.raises(InputError, match=r"Hélène' \(row 2\) and '.*Helene' \(row 7\) are ambiguous"):
        load_dataset(table="first.csv", group_by="site" if column == "site" else "null", skip_bad_rows=True)


def test_ambiguous_ids_across_tables_raise():
    write_source("first", range(3), speaker_format="Hélène {call}")
    write_source("second", range(3, 6), speaker_format="Helene 0")
    with pytest.raises(InputError, match=r"'Hélène 0' \(first row 2\) and 'Helene 0' \(second row 2\)"):
        load_dataset(sources=BOTH_TESTED)
    write_source("valid", range(6, 9))
    shutil.copyfile("first.csv", "train.csv")
    shutil.copyfile("second.csv", "test.csv")
    with pytest.raises(InputError, match=r"\(train.csv row 2\) and 'Helene 0' \(test.csv row 2\)"):
        load_dataset(manifests=".")


def test_skip_bad_rows_applies_per_source():
    write_source("first", range(6))
    write_source("second", range(6, 12))
    sources = "[{table: first.csv, skip_bad_rows: true}, {table: second.csv}]"
    Path("calls/0.wav").unlink()
    skipped_locations = load_dataset(sources=sources).skipped[SOURCE_LOCATION_COLUMN].tolist()
    assert skipped_locations == [f"first row {row_number}" for row_number in range(2, 6)]

    Path("calls/6.wav").unlink()
    with pytest.raises(InputError, match="second row 2"):
        load_dataset(sources=sources)
    assert len(load_dataset(sources=sources, skip_bad_rows=True).skipped) == 8
    with pytest.raises(InputError, match="first row 2"):
        load_dataset(sources=sources.replace("true", "false"), skip_bad_rows=True)

    for call in range(1, 6):
        Path(f"calls/{call}.wav").unlink()
    with pytest.raises(InputError, match="first has no usable segment"):
        load_dataset(sources=sources, skip_bad_rows=True)
