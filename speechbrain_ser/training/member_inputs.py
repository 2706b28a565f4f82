"""The inputs of an ensemble, which are those that its members were scored on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from speechbrain_ser.corpora.dataset import Dataset
from speechbrain_ser.corpora.segments import read_segments, texts
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.folder import read_usage
from speechbrain_ser.models.usage import Usage, describe_conflict, find_input_conflict, merge_usages, reads_text
from speechbrain_ser.recipe.recipe import Recipe
from speechbrain_ser.recipe.runs import Run
from speechbrain_ser.recipe.settings import DataSettings, TableSettings


def _raise_on_conflict(conflict: str | None) -> None:
    if conflict:
        raise InputError(
            f"ensemble_runs: {conflict}. A saved ensemble gives one input to all its members, "
            "so it could not reproduce their scores. Train them on the same input."
        )


def _collect_test_channels(runs: Sequence[Run]) -> dict[str, Any]:
    """Return `speech_test_channel` for each run with a speech encoder, including the members of nested ensembles."""
    channels: dict[str, str | None] = {}
    for run in runs:
        settings = run.settings()
        if settings.get("ensemble_runs"):
            channels |= _collect_test_channels([Run(Path(path)) for path in settings["ensemble_runs"]])
        elif settings.get("late_fusion") and settings.get("speech_run"):
            channels |= _collect_test_channels([Run(Path(settings["speech_run"]))])
        elif "speech_test_channel" in settings:
            channels[str(run.folder)] = settings["speech_test_channel"]
    return channels


def _read_text_inputs(run: Run, dataset: Dataset, text_column: str) -> pd.DataFrame | None:
    """Return `text` and `context` for each row of `dataset`, or None if the run's manifests do not have them."""
    inputs = pd.DataFrame("", index=dataset.segments.index, columns=["text", "context"], dtype=object)
    for fold_number, fold in enumerate(dataset.folds, 1):
        for split, rows in fold.stages().items():
            path = run.folder / "manifests" / f"fold_{fold_number}" / f"{split}.csv"
            if not path.is_file():
                return None
            manifest = read_segments(path, TableSettings(), []).set_index("ID")
            segment_ids = dataset.segments["ID"].iloc[rows]
            if text_column not in manifest or not segment_ids.isin(manifest.index).all():
                return None
            manifest = manifest.loc[segment_ids]
            inputs.loc[rows, "text"] = texts(manifest, text_column)
            inputs.loc[rows, "context"] = texts(manifest, "context")
    return inputs


def _select_shared_column(columns: Mapping[str, pd.Series], description: str, segment_ids: pd.Series) -> pd.Series:
    """Return the column that all the named runs have in common. Raise InputError at the first differing row."""
    (first_name, first_column), *others = columns.items()
    for name, column in others:
        differing_ids = segment_ids[column != first_column]
        if not differing_ids.empty:
            _raise_on_conflict(f"{first_name} and {name} differ in the {description} of '{differing_ids.iloc[0]}'")
    return first_column


def _require_same_settings(settings: DataSettings, usage: Usage, run_name: str) -> None:
    """Require that the ensemble's own recipe prepares the text inputs that a member's manifests do not have."""
    expected = {"transcripts": usage["transcripts"], "text_context_turns": usage["context_turns"]}
    for key, value in expected.items():
        if "text" not in settings.modalities or getattr(settings, key) != value:
            raise InputError(
                f"{run_name} has no manifests with its transcripts. Repeat its train command to restore them, "
                f"or give this run the text modality and {key}: {value}."
            )


def _has_same_recogniser(recipe: Recipe, run: Run) -> bool:
    """Return whether `recipe` transcribes audio exactly as `run` did."""
    run_settings = run.settings()
    keys = ("transcripts", "asr_model", "language", "precision")
    return all(recipe.values[key] == run_settings.get(key) for key in keys)


def adopt_member_inputs(dataset: Dataset, recipe: Recipe, members: Sequence[Run], fold_number: int) -> None:
    """Check that the members can share one input, and put their transcripts and context into `dataset`.

    The ensemble's manifests then reproduce its predictions, whatever text settings its own recipe has.

    Arguments
    ---------
    dataset : Dataset
        The ensemble's dataset. It is modified in place.
    recipe : Recipe
        The ensemble's own recipe.
    members : Sequence[Run]
        The runs to combine.
    fold_number : int
        A fold that every member has finished.
    """
    runs = {str(member.folder): member for member in members}
    usages = {name: read_usage(run.fold_folder(fold_number) / "model") for name, run in runs.items()}
    _raise_on_conflict(find_input_conflict(usages))
    _raise_on_conflict(describe_conflict("speech_test_channel", _collect_test_channels(members)))

    usage = merge_usages(list(usages.values()))
    if not reads_text(usage):
        return
    text_column = "asr_text" if usage["transcripts"] == "automatic" else "text"
    transcripts = {}
    contexts = {}
    for name, run in runs.items():
        if not reads_text(usages[name]):
            continue
        inputs = _read_text_inputs(run, dataset, text_column)
        if inputs is None:
            _require_same_settings(recipe.data, usage, name)
            return
        transcripts[name] = inputs["text"]
        if usages[name]["context_turns"] and any(inputs["context"]):
            contexts[name] = inputs["context"]

    segments = dataset.segments
    segments[text_column] = _select_shared_column(transcripts, text_column, segments["ID"])
    segments["context"] = _select_shared_column(contexts, "context", segments["ID"]) if contexts else ""
    dataset.text_column = text_column
    # Transcribing with other settings would overwrite both columns. With the same ones it only reads the cache.
    has_same_context = recipe.data.text_context_turns == usage["context_turns"]
    if not (has_same_context and all(_has_same_recogniser(recipe, runs[name]) for name in transcripts)):
        dataset.needs_transcription = False
