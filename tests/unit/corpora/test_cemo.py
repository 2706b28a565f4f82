"""CEMO's labels, inter-annotator agreement and balanced subset."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from speechbrain_ser.corpora import cemo
from speechbrain_ser.corpora.cemo.labels import consolidate_labels, parse_macro_class
from speechbrain_ser.corpora.prepare import prepare_dataset
from speechbrain_ser.data.corpus import AGREEMENT_TABLE, SUBSET_TABLE
from tests.support.common import PAPER_RECIPE, SAMPLE_DIRECTORY
from tests.support.fake_corpora import write_rows
from tests.support.prepared_datasets import load_data_settings

# Speaker, first annotator's label, second annotator's label if it differs, and duration in seconds.
SELECTION_SEGMENTS = [
    ("caller1", "relief", None, 0.4),  # 0 to 2: three Positive segments, so three per class
    ("caller2", "relief", None, 7.5),
    ("caller3", "interest"),
    ("caller3", "relief", None, 0.39),  # 3 to 5: too short, too long, and an agent's
    ("caller3", "relief", None, 7.6),
    ("agent1", "relief"),
    ("caller1", "panic"),  # 6 to 8: the two unanimous segments are preferred
    ("caller1", "stress"),
    ("caller1", "panic", "neutral"),
    ("caller2", "anxiety", "neutral"),  # 9: another speaker
    ("caller3", "panic", "relief"),  # 10: a mixture
    ("caller1", "hot anger"),  # 11 to 14: one segment from each agent completes Anger
    ("agent1", "impatience"),
    ("agent1", "impatience", "neutral"),
    ("agent2", "annoyance", "neutral"),
    ("caller1", "neutral"),
    ("caller2", "despair"),
]
# Role, speaker count, label, count within the duration limits, and count above them.
PUBLISHED_CLASS_SIZES = [
    ("caller", 825, "anxiety", 6000, 1397),
    ("caller", 822, "neutral", 6000, 1329),
    ("caller", 566, "relief", 1056, 131),
    ("caller", 146, "impatience", 386, 31),
    ("agent", 6, "annoyance", 1100, 113),
    ("agent", 7, "interest", 4310, 0),
]


def build_row(index, speaker, first_label, second_label=None, duration=2.0):
    return {
        "ID": f"s{index}",
        "speaker": speaker,
        "role": speaker.rstrip("0123456789"),
        "text": "oui",
        "wav": "call.wav",
        "start": 10 * index,
        "stop": 10 * index + duration,
        "coder1_major": first_label,
        "coder2_major": second_label or first_label,
    }


def load_settings(rows, directory=Path(), **overrides):
    """Write `rows` as a table in `directory`, and return the paper's text-only settings for it."""
    table_path = write_rows(directory / "table.csv", rows)
    return load_data_settings(PAPER_RECIPE, table=table_path, modalities="text", **overrides)


@pytest.fixture(scope="module")
def full_size_rows():
    rows = []
    for role, speaker_count, label, in_range_count, too_long_count in PUBLISHED_CLASS_SIZES:
        for index in range(in_range_count + too_long_count):
            duration = 2 if index < in_range_count else 9
            rows.append(build_row(len(rows), f"{role}{index % speaker_count}", label, duration=duration))
    return rows


@pytest.fixture(scope="module")
def full_size_dataset(full_size_rows, tmp_path_factory):
    return prepare_dataset(load_settings(full_size_rows, tmp_path_factory.mktemp("cemo")))


@pytest.mark.parametrize(
    ("label", "expected_class"),
    [
        ("Colère froide", "anger"),
        ("hot_anger", "anger"),
        ("DÉSARROI", "fear"),
        ("Intérêt", "positive"),
        ("POS/FEA", "fear/positive"),
        ("HUR", "pain"),
    ],
)
def test_fine_label_maps_to_macro_class(label, expected_class):
    assert parse_macro_class(label) == expected_class


@pytest.mark.parametrize(
    ("major_labels", "minor_labels", "expected_label"),
    [
        (["fear", "fear"], ["anger", "anger"], "fear"),
        (["fear", "positive"], ["", ""], "fear/positive"),
        (["fear", "positive"], ["", "fear"], "fear"),
        (["fear", "neutral"], ["", ""], "fear"),
        (["fear", "neutral"], ["neutral", ""], "neutral"),
    ],
)
def test_labels_are_consolidated_by_vote(major_labels, minor_labels, expected_label):
    assert consolidate_labels(major_labels, minor_labels) == expected_label


def test_kappa_matches_manual_calculation():
    # Observed agreement is 0.7, and chance agreement is 0.5 * 0.6 + 0.5 * 0.4.
    label_pairs = [("relief", "relief")] * 4 + [("relief", "panic")] + [("panic", "relief")] * 2
    label_pairs += [("panic", "panic")] * 3
    rows = [build_row(index, "caller1", *labels) for index, labels in enumerate(label_pairs)]
    corpus = cemo.read(load_settings(rows))
    assert corpus.tables[AGREEMENT_TABLE].frame["Kappa"][0] == "0.40"


@pytest.mark.parametrize(
    ("overrides", "expected_indices"),
    [
        ({}, [0, 1, 2, 6, 7, 9, 11, 12, 14, 15]),
        ({"label_match": "both_majors"}, [0, 1, 2, 6, 7, 11, 12, 15]),
    ],
)
def test_subset_matches_manual_selection(overrides, expected_indices):
    rows = [build_row(index, *fields) for index, fields in enumerate(SELECTION_SEGMENTS)]
    subset = cemo.read(load_settings(rows, **overrides)).segments.dropna(subset="label")
    assert set(subset["ID"]) == {f"s{index}" for index in expected_indices}


def test_subset_has_the_published_class_sizes(full_size_dataset):
    assert Counter(full_size_dataset.segments["label"]) == dict.fromkeys(["anger", "fear", "neutral", "positive"], 1056)


def test_agents_complete_anger_evenly(full_size_dataset):
    agent_segments = full_size_dataset.segments.query("role == 'agent'")
    assert Counter(agent_segments["label"]) == {"anger": 670}
    assert set(agent_segments.groupby("speaker").size()) == {111, 112}


def test_subsampling_keeps_every_speaker(full_size_dataset):
    assert full_size_dataset.segments.query("label == 'fear'")["speaker"].nunique() == 825


def test_subset_table_shows_published_counts(full_size_dataset):
    anger_counts = full_size_dataset.corpus_tables[SUBSET_TABLE].frame["anger"].tolist()
    assert anger_counts[:2] == ["417 (paper: 417)", "386 (paper: 386)"]


def test_subset_ignores_row_order_and_seed(full_size_rows, full_size_dataset):
    reversed_dataset = prepare_dataset(load_settings(full_size_rows[::-1], seed=3))
    assert reversed_dataset.compute_digests(["text"]) == full_size_dataset.compute_digests(["text"])


def test_label_and_fold_columns_define_the_subset():
    rows = []
    for index in range(14):
        speaker = index // 2
        rows.append(
            {
                "Fichier": "a.wav",
                "start": index,
                "stop": index + 9,
                "speaker": speaker,
                "role": "Appelant",
                "label": "NEU" if index % 2 else "Peur",
                "text": "oui",
                "fold": speaker % 3 if speaker else "",
            }
        )
    dataset = prepare_dataset(load_settings(rows, columns="{wav: Fichier}"))
    assert dataset.labels == ["fear", "neutral"]
    assert [len(fold.test) for fold in dataset.folds] == [4, 4, 4]


def test_unknown_label_error_names_its_row(tmp_path, run_cli_expecting_error):
    data_directory = shutil.copytree(SAMPLE_DIRECTORY, tmp_path / "cemo")
    table_path = data_directory / "segments.csv"
    table_path.write_text(table_path.read_text().replace("neutral", "neutrall", 1))
    message = run_cli_expecting_error("prepare", PAPER_RECIPE, data_folder=data_directory)
    assert "row 2: coder1_major 'neutrall'" in message


def test_bundled_sample_is_under_3_mb():
    assert sum(path.stat().st_size for path in SAMPLE_DIRECTORY.iterdir()) < 3e6
