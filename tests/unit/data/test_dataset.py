"""`Dataset`: automatic transcripts and descriptive tables."""

from pathlib import Path

import pytest

from speechbrain_ser.data.corpus import AGREEMENT_TABLE, CLASS_FREQUENCY_TABLE, STATISTICS_TABLE, SUBSET_TABLE
from tests.support.common import PAPER_RECIPE
from tests.support.prepared_datasets import TEXT_RECIPE, load_dataset


@pytest.mark.parametrize(
    ("context_turn_count", "expected_segment_count", "expected_context"), [(0, 24, ""), (1, 36, "s1_fear_1")]
)
def test_automatic_transcripts_are_stored(table, context_turn_count, expected_segment_count, expected_context):
    dataset = load_dataset(
        TEXT_RECIPE,
        table=table,
        transcripts="automatic",
        label_map="{fear: null}",
        text_context_turns=context_turn_count,
    )
    segment_counts = []

    def transcribe_as_file_stem(segments):
        segment_counts.append(len(segments))
        return [Path(segment.wav).stem for segment in segments]

    dataset.store_automatic_transcripts(transcribe_as_file_stem, context_turn_count)
    assert segment_counts == [expected_segment_count]
    assert dataset.transcripts == dataset.segments["ID"].tolist()
    assert dataset.segments.set_index("ID")["context"]["s1_neutral_0"] == expected_context


def test_corpus_tables_have_stable_keys():
    tables = load_dataset(PAPER_RECIPE, modalities="text").corpus_tables
    assert list(tables) == [CLASS_FREQUENCY_TABLE, AGREEMENT_TABLE, SUBSET_TABLE, STATISTICS_TABLE]
