"""Other toolkits' manifests, and the settings that apply to manifests. lhotse writes its own and Kaldi's files."""

import json
import sys
from pathlib import Path

import lhotse
import numpy as np
import pandas as pd
import pytest
import soundfile
from lhotse.kaldi import export_to_kaldi

from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.prepare import prepare_dataset
from speechbrain_ser.errors import InputError

SPEAKERS = {"train": "ann", "dev": "bob", "test": "cy"}
TIMES = {"ang": (0.25, 0.5), "sad": (0.5, 1.0)}
EXPECTED_TEST_ROWS = [["cy_ang", "cy", "ang", 0.25, 0.5], ["cy_sad", "cy", "sad", 0.5, 1.0]]


@pytest.fixture(autouse=True)
def _write_recordings():
    """Write one second of noise at 8 kHz for each speaker."""
    Path("audio").mkdir()
    Path("data").mkdir()
    for seed, speaker in enumerate(SPEAKERS.values()):
        soundfile.write(f"audio/{speaker}.wav", np.random.default_rng(seed).uniform(-0.5, 0.5, 8000), 8000)


def prepare(manifests="data", **settings):
    return prepare_dataset(DataSettings(corpus="custom", modalities="speech", manifests=manifests, **settings))


def list_test_rows(dataset):
    return dataset.segments.iloc[dataset.folds[0].test][["ID", "speaker", "label", "start", "stop"]].to_numpy().tolist()


def build_lhotse_manifests(*speakers):
    recordings = lhotse.RecordingSet.from_recordings(lhotse.Recording.from_file(f"audio/{s}.wav") for s in speakers)
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(
            f"{name}_{label}", name, start, stop - start, text="hi", speaker=name, gender="f", custom={"emotion": label}
        )
        for name in speakers
        for label, (start, stop) in TIMES.items()
    )
    return recordings, supervisions


def write_lhotse_supervisions(split, speaker):
    recordings, supervisions = build_lhotse_manifests(speaker)
    recordings.to_file(f"data/corpus_recordings_{split}.jsonl.gz")
    supervisions.to_file(f"data/corpus_supervisions_{split}.jsonl.gz")


def write_lhotse_cuts(split, speaker):
    """Write cuts of 0.4 s, so that a supervision has an offset and overlaps two cuts."""
    cuts = lhotse.CutSet.from_manifests(*build_lhotse_manifests(speaker))
    cuts.cut_into_windows(0.4).to_file(f"data/cuts_{split}.jsonl.gz")


def write_kaldi_directory(split, speaker):
    export_to_kaldi(*build_lhotse_manifests(speaker), f"data/{split}")
    Path(f"data/{split}/utt2emo").write_text("".join(f"{speaker}_{label} {label}\n" for label in TIMES))


def write_speechbrain_json(split, speaker, speaker_field="spk_id"):
    entries = {
        f"{speaker}_{label}": {
            "wav": {"file": f"{{data_root}}/{speaker}.wav", "start": int(start * 8000), "stop": int(stop * 8000)},
            "emo": label,
            speaker_field: speaker,
        }
        for label, (start, stop) in TIMES.items()
    }
    Path(f"data/{split}.json").write_text(json.dumps(entries, indent=2))


def write_speechbrain_csv(split, speaker):
    lines = ["ID, duration, wav, start, stop, spk_id, emo"]
    for label, (start, stop) in TIMES.items():
        samples = f"{start * 8000:.0f}, {stop * 8000:.0f}"
        lines.append(f"{speaker}_{label}, {stop - start}, $data_root/{speaker}.wav, {samples}, {speaker}, {label}")
    Path(f"data/{split}.csv").write_text("\n".join(lines))


def write_emobox_fold(split, speaker):
    Path("data/fold_1").mkdir(exist_ok=True)
    entries = [
        {"key": f"{speaker}_{label}", "wav": f"downloads/toy/audio/{speaker}.mp3", "emo": label.upper(), "channel": 1}
        | {"start_time": start, "end_time": stop}
        for label, (start, stop) in TIMES.items()
    ]
    name = split.replace("dev", "valid")
    Path(f"data/fold_1/toy_{name}_fold_1.jsonl").write_text("\n".join(map(json.dumps, entries)))
    with open("data/data.seg.wrd.stm", "a") as file:
        file.writelines(
            f"{e['key']} 1 {speaker} 0 1 <id={e['key']},lang=en,spk={speaker},emotion=x> x\n" for e in entries
        )


def write_table(split, speaker, headers=("ID", "wav", "speaker", "label", "start", "stop")):
    rows = [[f"{speaker}_{label}", f"../audio/{speaker}.wav", speaker, label, *TIMES[label]] for label in TIMES]
    pd.DataFrame(rows, columns=headers).to_csv(f"data/{split.replace('dev', 'valid')}.csv", index=False)


def write_splits(write_split, speakers=SPEAKERS, **options):
    for split, speaker in speakers.items():
        write_split(split, speaker, **options)


FORMATS = [
    (write_lhotse_supervisions, None),
    (write_lhotse_cuts, None),
    (write_kaldi_directory, None),
    (write_speechbrain_json, "audio"),
    (write_speechbrain_csv, "audio"),
    (write_emobox_fold, "audio"),
]


@pytest.mark.parametrize(("write_split", "data_folder"), FORMATS)
def test_format_gives_its_segments_and_splits(write_split, data_folder):
    write_splits(write_split)
    dataset = prepare(data_folder=data_folder)
    assert list_test_rows(dataset) == EXPECTED_TEST_ROWS
    assert dataset.segments["speaker"].iloc[dataset.folds[0].valid].tolist() == ["bob", "bob"]
    assert dataset.segments["duration"].tolist() == [0.25, 0.5] * 3


@pytest.mark.parametrize(("write_split", "data_folder"), FORMATS)
def test_speaker_leak_is_rejected(write_split, data_folder):
    Path("audio/cy.wav").rename("audio/a-n-n.wav")  # another spelling of the training speaker's ID
    write_splits(write_split, SPEAKERS | {"test": "a-n-n"})
    with pytest.raises(InputError, match="speaker 'ann' occurs in both train and test"):
        prepare(data_folder=data_folder)


def test_missing_validation_set_is_held_out_by_speaker():
    write_splits(write_emobox_fold)
    training_path = Path("data/fold_1/toy_train_fold_1.jsonl")
    valid_path = Path("data/fold_1/toy_valid_fold_1.jsonl")
    training_path.write_text(f"{training_path.read_text()}\n{valid_path.read_text()}")
    valid_path.unlink()
    Path("data/label_map.json").write_text('{"ANG": "Angry"}')
    dataset = prepare(data_folder="audio", label_map={"sad": "low"})
    speakers = [set(dataset.segments["speaker"].iloc[rows]) for rows in dataset.folds[0].get_splits().values()]
    assert speakers in ([{"ann"}, {"bob"}, {"cy"}], [{"bob"}, {"ann"}, {"cy"}])
    assert dataset.labels == ["angry", "low"]


def test_single_manifest_is_cross_validated():
    lhotse.CutSet.from_manifests(*build_lhotse_manifests("ann", "bob", "cy")).to_file("data/cuts.jsonl")
    dataset = prepare("data/cuts.jsonl", number_of_folds=3)
    assert sorted(dataset.segments["speaker"].iloc[fold.test[0]] for fold in dataset.folds) == ["ann", "bob", "cy"]
    assert dataset.extra_columns == ["gender"]


def test_manifests_without_speakers_have_three_routes():
    write_splits(write_speechbrain_json, speaker_field="actor")
    with pytest.raises(InputError, match=r"has no speaker IDs.*speakers\.csv"):
        prepare(data_folder="audio")
    assert list_test_rows(prepare(data_folder="audio", columns={"speaker": "actor"})) == EXPECTED_TEST_ROWS
    assert list_test_rows(prepare(data_folder="audio", group_by="Actor")) == EXPECTED_TEST_ROWS
    rows = [f"{speaker}_{label},{speaker}\n" for speaker in SPEAKERS.values() for label in TIMES]
    Path("data/speakers.csv").write_text("ID,speaker\n" + "".join(rows))
    assert list_test_rows(prepare(data_folder="audio")) == EXPECTED_TEST_ROWS


def test_kaldi_end_time_of_minus_one_is_the_end_of_the_recording():
    write_splits(write_kaldi_directory)
    Path("data/test/segments").write_text("cy_ang cy 0.25 0.5\ncy_sad cy 0.5 -1\n")
    assert list_test_rows(prepare()) == EXPECTED_TEST_ROWS


def test_kaldi_pipe_is_not_run():
    write_splits(write_kaldi_directory)
    Path("data/test/wav.scp").write_text("cy touch executed |\n")
    with pytest.raises(InputError, match="'cy' is a pipe command"):
        prepare()
    assert not Path("executed").exists()


def test_augmented_cuts_are_rejected():
    lhotse.CutSet.from_manifests(*build_lhotse_manifests("ann")).perturb_speed(1.1).to_file("data/cuts.jsonl")
    with pytest.raises(InputError, match="has the transform Speed"):
        prepare()


def test_missing_lhotse_extra_is_named(monkeypatch):
    write_splits(write_lhotse_cuts)
    monkeypatch.setitem(sys.modules, "lhotse", None)
    with pytest.raises(InputError, match="need the lhotse extra"):
        prepare()


def test_columns_map_the_headers_of_manifests():
    columns = {"wav": "Fichier", "speaker": "Locuteur", "label": "Émotion"}
    write_splits(write_table, headers=["ID", *columns.values(), "start", "stop"])
    assert list_test_rows(prepare(columns=columns)) == EXPECTED_TEST_ROWS


def test_settings_of_the_original_table_do_not_spoil_its_manifests():
    write_splits(write_table)
    dataset = prepare(columns={"wav": "Fichier", "id": None}, label_map={"ang": "sad"}, encoding="utf-16")
    assert list_test_rows(dataset) == EXPECTED_TEST_ROWS


@pytest.mark.parametrize(
    ("speakers", "fold_count", "expected_message"),
    [
        ("a", 5, r"has 1 speaker \('a'\)\. At least 3 are needed"),
        ("ab", 5, r"has 2 speakers \('a', 'b'\)\. At least 3 are needed"),
        ("abc", 2, "Raise number_of_folds to 3"),
        ("abcd", 5, "Lower number_of_folds to 4"),
    ],
)
def test_advice_on_the_fold_count_can_be_followed(speakers, fold_count, expected_message):
    rows = [f"{speaker},{label},hello\n" for speaker in speakers for label in TIMES]
    Path("table.csv").write_text("speaker,label,text\n" + "".join(rows))
    with pytest.raises(InputError, match=expected_message):
        prepare_dataset(DataSettings(corpus="custom", modalities="text", table="table.csv", number_of_folds=fold_count))
