"""Member runs: the runs that a late fusion, an ensemble or a warm start depends on."""

import copy
from dataclasses import dataclass

from speechbrain_ser.config import run_inputs
from speechbrain_ser.config.model_source import DESCRIPTION_FILE
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run, find_run, resolve_run
from speechbrain_ser.config.settings import MemberSettings
from speechbrain_ser.data.class_priors import get_random_labels
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.starting_model import find_starting_model
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import compute_digest

START_HINT = "To start from a trained model, set pretrained_model to its directory."


@dataclass(frozen=True)
class DerivedMember:
    """The `recipe` and `dataset` of a single-modality member that the parent experiment trains first."""

    recipe: Recipe
    dataset: Dataset


def create_member_recipe(recipe: Recipe, modality: str) -> Recipe:
    """Return `recipe` restricted to `modality`, without members, class priors or an output directory."""
    overrides = MemberSettings().model_dump() | {"class_shares": None, "output_folder": None}
    return recipe.with_overrides(modality, modalities=[modality], **overrides)


def compute_run_digests(recipe: Recipe, dataset: Dataset) -> dict[str, str]:
    """Return the digests of the data and the code on which the results of `recipe` on `dataset` depend."""
    digests = dataset.compute_digests(recipe.data.modalities) | recipe.code_digests
    if recipe.has_custom_brain:
        digests[run_inputs.BRAIN_COLUMNS] = dataset.compute_column_digest()
    if starting_model := find_starting_model(recipe):
        digests[run_inputs.PRETRAINED_MODEL] = starting_model.revision
        digests[run_inputs.RANDOM_SAMPLE] = compute_digest(get_random_labels(dataset.segments).index.tolist())
    return digests


def compute_member_digest(members: list[Run]) -> str:
    """Return a digest of the inputs of `members`, or an empty string (unknown) if one has no run.json yet."""
    inputs = []
    for member in members:
        record = member.read_record()
        if record is None:
            return ""
        inputs.append(record["inputs"])
    return compute_digest(inputs)


@dataclass(frozen=True)
class MemberResolver:
    """Validates the member runs that a recipe names, and derives those that it omits.

    Attributes
    ----------
    recipe : Recipe
        The parent experiment's recipe.
    dataset : Dataset
        Its segments and folds, which every member must share.
    digests : dict[str, str]
        The digests of `dataset`, by the keys of `config.run_inputs`.
    run : Run
        The parent's run directory.
    requested_folds : list[int]
        The fold numbers that a named member must have finished.
    """

    recipe: Recipe
    dataset: Dataset
    digests: dict[str, str]
    run: Run
    requested_folds: list[int]

    def resolve_members(self) -> list[Run | DerivedMember]:
        """Return the members in fusion order: `ensemble_runs`, or else speech before text."""
        settings = self.recipe.members
        if self.recipe.training.learning_curve and (settings.combines_runs or settings.warm_start):
            raise InputError("learning_curve: this recipe's member runs use all the labels. Set it on those runs.")
        if settings.ensemble_runs:
            return [self._validate_member("ensemble_runs", Run(directory)) for directory in settings.ensemble_runs]
        if not (settings.late_fusion or settings.warm_start):
            if settings.speech_run or settings.text_run:
                raise InputError(
                    f"speech_run and text_run are used only with late_fusion: true or warm_start: true. {START_HINT}"
                )
            return []
        if len(self.recipe.data.modalities) < 2:
            raise InputError(f"late_fusion and warm_start need modalities: [speech, text]. {START_HINT}")

        members: list[Run | DerivedMember] = []
        for modality, directory in {"speech": settings.speech_run, "text": settings.text_run}.items():
            if directory is None:
                members.append(self._derive_member(modality))
            else:
                members.append(self._validate_member(f"{modality}_run", Run(directory), modality))
        return members

    def _validate_member(self, recipe_key: str, member: Run, modality: str | None = None) -> Run:
        """Return `member` if it has the parent's targets, segments and folds, and has finished the requested folds."""
        prefix = f"{recipe_key}: {member.directory}"
        record = member.read_record()
        if record is None:
            is_model = (member.directory / DESCRIPTION_FILE).is_file()
            hint = f" {START_HINT}" if is_model else ""
            raise InputError(f"{prefix} is not a run directory: it has no run.json.{hint}")
        member_modalities = record["settings"]["modalities"]
        if modality and member_modalities != [modality]:
            raise InputError(f"{prefix} is not a {modality}-only run.")
        if record["settings"].get("few_labels"):
            raise InputError(f"{prefix} was trained with few_labels, so it has no validation predictions to combine.")
        if record["settings"].get("targets", []) != self.dataset.targets:
            raise InputError(f"{prefix} has other targets than this run.")

        input_keys = [run_inputs.SEGMENT_IDS, run_inputs.LABELS, run_inputs.SPEAKERS, run_inputs.FOLDS]
        if "speech" in member_modalities:
            input_keys.append(run_inputs.AUDIO)
        differing_keys = [key for key in input_keys if record["inputs"][key] != self.digests.get(key)]
        if differing_keys:
            descriptions = " and ".join(map(run_inputs.describe_input, differing_keys))
            raise InputError(f"{prefix} has other {descriptions} than this run.")

        pending_folds = [fold for fold in self.requested_folds if not member.is_fold_finished(fold)]
        if pending_folds:
            raise InputError(f"{prefix} has not finished fold {', '.join(map(str, pending_folds))}.")
        return member

    def _derive_member(self, modality: str) -> DerivedMember:
        """Copy the parent's dataset. With separately prepared folds, a member could train on its test speakers."""
        recipe = create_member_recipe(self.recipe, modality)
        dataset = copy.deepcopy(self.dataset)
        if modality != "text":
            dataset.needs_transcription = False
        if self.recipe.execution.output_folder is not None:
            digests = compute_run_digests(recipe, dataset)
            default_directory = resolve_run(recipe, digests).directory
            search_directories = [self.run.directory, self.run.directory.parent, default_directory.parent]
            existing_directory = find_run(recipe, digests, search_directories)
            recipe = recipe.with_overrides(output_folder=existing_directory or self.run.directory / modality)
        return DerivedMember(recipe, dataset)
