"""`fetch`: download the pretrained models that a plan needs, so that it can run offline.

Modules that import torch are imported inside functions, after the recipes are validated.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.model_source import is_model_directory, resolve_model_directory
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.sweep import expand_sweep
from speechbrain_ser.data.starting_model import find_starting_model, list_recipe_encoders
from speechbrain_ser.errors import InputError, raise_if_errors
from speechbrain_ser.experiments.reproduction import plan_runs


class _Dependency(NamedTuple):
    kind: str  # "speech", "text", "asr" or "speaker"
    source: str


def _list_recipe_dependencies(recipe: Recipe) -> Iterator[_Dependency]:
    if starting_model := find_starting_model(recipe):
        yield from _list_model_dependencies(starting_model.directory)
    for modality, source in list_recipe_encoders(recipe):
        yield _Dependency(modality, source)
    # Even if it trains on manual transcripts, a text model transcribes the audio that it predicts on.
    if "text" in recipe.data.modalities:
        yield _Dependency("asr", recipe.data.asr_model)


def _list_model_dependencies(model_directory: Path) -> Iterator[_Dependency]:
    from speechbrain_ser.inference.transcription import DEFAULT_ASR_MODEL
    from speechbrain_ser.models.serialization import load_description

    description = load_description(model_directory)
    for source in description.hub_sources:
        yield _Dependency("speech", source)
    usage = description.usage
    if not usage.asr_folder_digest:  # with a digest, asr_model names a directory and not a hub repository
        yield _Dependency("asr", usage.asr_model or DEFAULT_ASR_MODEL)


def _list_dependencies(plans: Sequence[str], overrides: list[str]) -> list[_Dependency]:
    model_directories = []
    recipes = []
    corpora = []
    for plan in plans:
        if plan.endswith((".yaml", ".yml")):
            recipes += expand_sweep(load_recipe(plan, overrides))
        elif plan == "starter" or "/" in plan or is_model_directory(Path(plan)):
            model_directories.append(resolve_model_directory(plan))
        else:
            corpora.append(plan)
    recipes += [planned_run.recipe for planned_run in plan_runs(corpora, overrides)]

    dependencies: list[_Dependency] = []
    for directory in model_directories:
        dependencies += _list_model_dependencies(directory)
    for recipe in recipes:
        dependencies += _list_recipe_dependencies(recipe)
    dependencies.append(_Dependency("speaker", "the speaker encoder"))
    return list(dict.fromkeys(dependencies))


def _load_dependency(dependency: _Dependency) -> None:
    """Load a model. That downloads exactly the files that a run will request, and verifies that they work."""
    from speechbrain_ser.asr.transcriber import Transcriber
    from speechbrain_ser.diarization.embedding import load_speaker_encoder
    from speechbrain_ser.models import load_speech_encoder, load_text_encoder

    match dependency.kind:
        case "speech":
            load_speech_encoder(dependency.source)
        case "text":
            load_text_encoder(dependency.source)
        case "asr":
            Transcriber(dependency.source, None, "cpu", "fp32", "asr_model")
        case "speaker":
            load_speaker_encoder()


def fetch_models(plans: Sequence[str], overrides: list[str]) -> None:
    """Download every pretrained model that the plans need, continuing after a failure.

    Arguments
    ---------
    plans : Sequence[str]
        YAML files, corpus names, model directories or hub ids of models.
    overrides : list[str]
        Command-line overrides of the recipes' keys.
    """
    failures = []
    for dependency in _list_dependencies(plans, overrides):
        try:
            _load_dependency(dependency)
        except InputError as error:
            failures.append(str(error))
        except Exception as error:  # an unsupported checkpoint must not prevent the remaining downloads
            failures.append(f"{dependency.source}: {type(error).__name__}: {error}")
        else:
            print(f"Ready: {dependency.source}", flush=True)
    raise_if_errors("fetch", failures)
