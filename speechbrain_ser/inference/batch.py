"""Classification of a table of segments, for `predict` and `evaluate`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import batched

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.chunked_reader import CHUNK_CLIP_COUNT, SegmentReader, read_chunks
from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.data.context import build_dialogue_context, can_order_turns
from speechbrain_ser.data.schema import ERROR_COLUMN
from speechbrain_ser.data.segments import build_segments, get_text_column
from speechbrain_ser.inference.classifier import EmotionClassifier
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.prediction import Prediction

# By row index: the samples of each readable clip (None if no audio is needed), and each read error.
type _Chunk = tuple[Mapping[int, Samples | None], Mapping[int, str]]


def find_text_column(classifier: EmotionClassifier, segments: pd.DataFrame) -> str | None:
    """Return the non-empty transcript column of `segments`, preferring the kind that `classifier` was trained on."""
    column_names = ["asr_text", "text"] if classifier.usage.transcripts == "automatic" else ["text", "asr_text"]
    for column_name in column_names:
        if any(get_text_column(segments, column_name)):
            return column_name
    return None


def _get_contexts(segments: pd.DataFrame, transcripts: list[str], turn_count: int) -> list[str]:
    """Return the `context` column, or else build it from `transcripts` if the turns can be ordered."""
    if not turn_count:
        return [""] * len(segments)
    contexts = get_text_column(segments, "context")
    if not any(contexts) and can_order_turns(segments):
        return build_dialogue_context(segments.assign(text=transcripts), turn_count).tolist()
    return contexts


def _iterate_chunks(segments: pd.DataFrame, needs_audio: bool, read_segment: SegmentReader) -> Iterator[_Chunk]:
    if needs_audio:
        for chunk in read_chunks(build_segments(segments), "Classifying", read_segment):
            yield chunk.clips, chunk.errors
    else:
        for rows in batched(range(len(segments)), CHUNK_CLIP_COUNT, strict=False):
            yield dict.fromkeys(rows), {}


def classify_segments(
    classifier: EmotionClassifier,
    segments: pd.DataFrame,
    skip_vad: bool = False,
    read_segment: SegmentReader = read_audio,
    embeddings: Samples | None = None,
) -> pd.DataFrame:
    """Classify each row of a segment table, transcribing it if necessary.

    Arguments
    ---------
    classifier : EmotionClassifier
        The model.
    segments : pd.DataFrame
        A segment table. A row that has a validation error is not classified.
    skip_vad : bool
        Whether to reject no clip, even a short or silent one.
    read_segment : SegmentReader
        Returns the 16 kHz samples of a segment.
    embeddings : Samples or None
        An array of shape (len(segments), width) that receives the embedding of each classified row.

    Returns
    -------
    pd.DataFrame
        With the index of `segments`: the task's prediction columns (`predicted` and `p_<label>`, or
        `predicted_<target>`), `text`, `note` (the rejection reason), `error` and `alert_score`.
    """
    valid_positions = np.flatnonzero(segments[ERROR_COLUMN] == "")
    valid_segments = segments.iloc[valid_positions]
    text_column = find_text_column(classifier, valid_segments)
    # An empty `text` column means that there are no words. Without that column, the words are unknown.
    needs_asr = classifier.reads_text and text_column is None and "text" not in valid_segments
    if needs_asr:
        hypotheses = classifier.transcriber.transcribe_segments(build_segments(valid_segments), None, read_segment)
        transcripts = [hypothesis.text for hypothesis in hypotheses]
    else:
        transcripts = get_text_column(valid_segments, text_column or "text")
    contexts = _get_contexts(valid_segments, transcripts, classifier.usage.context_turns)

    predictions = [Prediction(None)] * len(valid_segments)
    errors = [""] * len(valid_segments)
    for clips, read_errors in _iterate_chunks(valid_segments, classifier.reads_speech or needs_asr, read_segment):
        utterances = [Utterance(clip, transcripts[row], contexts[row]) for row, clip in clips.items()]
        for row, prediction in zip(clips, classifier.classify_utterances(utterances, skip_vad), strict=True):
            if embeddings is not None and prediction.embedding is not None:
                embeddings[valid_positions[row]] = prediction.embedding
            predictions[row] = replace(prediction, embedding=None)  # a large table's embeddings would exhaust memory
        for row, error in read_errors.items():
            errors[row] = error

    values = classifier.task.stack_predictions(predictions)
    columns = classifier.task.format_predictions(values) | {
        "text": transcripts,
        "note": [prediction.reason for prediction in predictions],
        "error": errors,
        "alert_score": classifier.compute_alert_scores(values),
    }
    table = pd.DataFrame(columns, index=valid_segments.index).reindex(segments.index)
    return table.fillna({"predicted": "", "text": "", "note": "", "error": segments[ERROR_COLUMN]})
