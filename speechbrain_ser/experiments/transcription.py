"""Automatic transcripts of an experiment: computing them, and describing them in its results."""

from collections.abc import Sequence
from typing import Any

from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config import run_inputs
from speechbrain_ser.config.pretrained import get_public_name
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.segments import get_text_column
from speechbrain_ser.text import compute_word_error_rate


def transcribe_dataset(recipe: Recipe, dataset: Dataset) -> None:
    """Load the ASR model of `recipe`, and store its transcripts and the dialogue context in `dataset`."""
    from speechbrain_ser.asr.transcriber import Transcriber  # imports torch

    settings = recipe.data
    transcriber = Transcriber(
        settings.asr_model, settings.language, recipe.execution.device, recipe.training.precision, "asr_model"
    )

    def transcribe_segments(segments: list[Segment]) -> list[str]:
        return [result.text for result in transcriber.transcribe_segments(segments, settings.cache_folder)]

    dataset.store_automatic_transcripts(transcribe_segments, settings.text_context_turns)


def _build_entry(dataset: Dataset, transcript_kind: str, asr_model: str | None) -> dict[str, Any]:
    """Build the `transcripts` entry. `asr_model` is None if the corpus supplies the automatic transcripts."""
    if transcript_kind == "manual":
        return {"kind": "manual"}
    return {
        "kind": "automatic",
        "recogniser": get_public_name(asr_model) if asr_model else "the corpus's own",
        "wer": compute_word_error_rate(get_text_column(dataset.segments), dataset.transcripts),
    }


def _describe_member_transcripts(dataset: Dataset, member: Run) -> dict[str, Any] | None:
    if member.has_results:  # this also covers a member that is itself an ensemble
        return member.read_metrics()["transcripts"]
    record = member.read_record()
    settings = member.read_settings()
    if record is None or "text" not in settings["modalities"]:
        return None
    asr_model = settings["asr_model"] if run_inputs.ASR_WEIGHTS in record["inputs"] else None
    return _build_entry(dataset, settings["transcripts"], asr_model)


def describe_transcripts(recipe: Recipe, dataset: Dataset, members: Sequence[Run]) -> dict[str, Any] | None:
    """Build the `transcripts` entry of metrics.json.

    Arguments
    ---------
    recipe : Recipe
        The experiment's recipe.
    dataset : Dataset
        Its dataset, with any automatic transcripts stored.
    members : Sequence[Run]
        Its member runs. A late fusion or an ensemble reports their transcripts, on which they all agree.

    Returns
    -------
    dict or None
        `kind`, and for automatic transcripts `recogniser` and `wer` in percent. None if the model reads no text.
    """
    if recipe.members.combines_runs:
        entries = (_describe_member_transcripts(dataset, member) for member in members)
        return next(filter(None, entries), None)
    if "text" not in recipe.data.modalities:
        return None
    asr_model = recipe.data.asr_model if dataset.needs_transcription else None
    return _build_entry(dataset, recipe.data.transcripts, asr_model)
