"""`Dataset`: the validated segments of a corpus, and their folds."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config import run_inputs
from speechbrain_ser.data.context import build_dialogue_context
from speechbrain_ser.data.corpus import STATISTICS_TABLE, Corpus, CorpusTable
from speechbrain_ser.data.extra_columns import list_extra_columns
from speechbrain_ser.data.folds import Fold
from speechbrain_ser.data.row_errors import find_valid_rows
from speechbrain_ser.data.schema import LOCATION_COLUMNS, MANIFEST_COLUMNS
from speechbrain_ser.data.segments import build_segments, get_text_column
from speechbrain_ser.data.statistics import build_statistics_table
from speechbrain_ser.storage.atomic import compute_digest


@dataclass
class Dataset:
    """The content of a run's manifests.

    Arguments
    ---------
    corpus : Corpus
        The source corpus. Its table also holds the excluded turns, which are needed as dialogue context.
    segments : pandas.DataFrame
        The validated segments, sorted by `ID` so that no result depends on the source's row order. The `row` column
        is the index of each segment in `corpus.segments`.
    labels : list of str
        Sorted class names; empty for regression.
    targets : list of str
        Names of the regression target columns; empty for classification.
    folds : list of Fold
        Row indices into `segments`.
    skipped : pandas.DataFrame
        ID, source location and error of the rows that `skip_bad_rows` excluded.
    text_column : str
        The transcript column that the model reads: `text` or `asr_text`.
    needs_transcription : bool
        Whether `text_column` must be produced by ASR, with `store_automatic_transcripts`.
    """

    corpus: Corpus
    segments: pd.DataFrame
    labels: list[str]
    targets: list[str]
    folds: list[Fold]
    skipped: pd.DataFrame
    text_column: str
    needs_transcription: bool

    @cached_property
    def corpus_tables(self) -> dict[str, CorpusTable]:
        """The corpus's descriptive tables by key, followed by the statistics of `segments`."""
        statistics = build_statistics_table(self.segments, self.labels, self.targets)
        return self.corpus.tables | {STATISTICS_TABLE: statistics}

    @property
    def transcripts(self) -> list[str]:
        """The value of `text_column` for each segment."""
        return get_text_column(self.segments, self.text_column)

    @property
    def extra_columns(self) -> list[str]:
        """The user's own columns of `segments`. They hold text, which may be private."""
        return list_extra_columns(self.segments, self.targets)

    @property
    def manifest_columns(self) -> list[str]:
        """The columns of `segments` that the manifests hold: those of the schema, `targets` and `extra_columns`."""
        schema_columns = [name for name in MANIFEST_COLUMNS if name in self.segments]
        return [*schema_columns, *self.targets, *self.extra_columns]

    @property
    def scored_digest(self) -> str:
        """A digest that is equal for datasets with the same validation and test segments in every fold."""
        references = self.segments[["ID", "speaker", "label", *self.targets]].to_numpy()
        evaluated_splits = []
        for fold in self.folds:
            evaluated_splits.append(references[fold.valid].tolist())
            evaluated_splits.append(references[fold.test].tolist())
        return compute_digest(evaluated_splits)

    def add_context(self, turn_count: int) -> None:
        """Fill the `context` column with up to `turn_count` preceding turns, unless the source table filled it.

        The context comes from whole calls, as at prediction time. Otherwise it would reveal which turns have a label
        that is retained.
        """
        if not turn_count:
            self.segments["context"] = ""
        elif not any(get_text_column(self.segments, "context")):
            contexts = build_dialogue_context(self.corpus.segments, turn_count, self.text_column)
            self.segments["context"] = self.segments["row"].map(contexts)

    def store_automatic_transcripts(
        self, transcribe: Callable[[list[Segment]], list[str]], context_turn_count: int
    ) -> None:
        """Transcribe the audio, and fill the `asr_text` and `context` columns.

        Arguments
        ---------
        transcribe : callable
            Returns one transcript per segment. It is called once.
        context_turn_count : int
            The `text_context_turns` setting. If it is not 0, the corpus's excluded turns are transcribed too.
        """
        turns = self.corpus.segments
        transcribed_rows = turns[find_valid_rows(turns)] if context_turn_count else self.segments.set_index("row")
        transcripts = pd.Series(transcribe(build_segments(transcribed_rows)), transcribed_rows.index)
        turns["asr_text"] = transcripts.reindex(turns.index, fill_value="")
        self.segments["asr_text"] = self.segments["row"].map(turns["asr_text"])
        self.add_context(context_turn_count)

    def compute_digests(self, modalities: Collection[str]) -> dict[str, str]:
        """Digest each input that the results depend on separately, so that a message can name the one that changed.

        Arguments
        ---------
        modalities : collection of str
            The model's inputs: "speech", "text" or both.

        Returns
        -------
        dict of str to str
            The digests, under the keys of `config.run_inputs`.
        """
        segments = self.segments
        uses_audio = "speech" in modalities or self.needs_transcription
        digests = {
            run_inputs.SEGMENT_IDS: _digest_columns(segments, ["ID"]),
            run_inputs.LABELS: _digest_columns(segments, self.targets or ["label"]),
            run_inputs.SPEAKERS: _digest_columns(segments, ["speaker"]),
        }
        if "source" in segments:
            digests[run_inputs.SOURCES] = _digest_columns(segments, ["source", "weight"])
        if uses_audio:
            # Disputed rows count under VOTES only, so that runs on soft and on hard labels can be compared.
            digests[run_inputs.AUDIO] = _digest_columns(segments[segments["label"] != ""], ["audio_digest"])
        if "text" in modalities and not self.needs_transcription:
            digests[run_inputs.TRANSCRIPTS] = _digest_columns(segments, [self.text_column, "context"])
        if "votes" in segments:
            vote_columns = ["votes", "audio_digest"] if uses_audio else ["votes"]
            digests[run_inputs.VOTES] = _digest_columns(segments, vote_columns)
        fold_rows = [[fold.train.tolist(), fold.valid.tolist(), fold.test.tolist()] for fold in self.folds]
        digests[run_inputs.FOLDS] = compute_digest(fold_rows)
        return digests

    def compute_column_digest(self) -> str:
        """Digest every column that a user's Brain can read, except the audio's location and transcripts from ASR."""
        excluded_columns = {*LOCATION_COLUMNS, "duration", "data"}
        if self.needs_transcription:
            excluded_columns |= {"asr_text", "context"}
        values = {name: self.segments[name].tolist() for name in sorted(set(self.manifest_columns) - excluded_columns)}
        return compute_digest({name: cells for name, cells in values.items() if set(cells) != {""}})


def _digest_columns(segments: pd.DataFrame, columns: list[str]) -> str:
    return compute_digest(segments[columns].to_numpy().tolist())
