"""One recipe on one dataset, from its manifests to its final model and report."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from speechbrain_ser.config import run_inputs
from speechbrain_ser.config.pretrained import get_revision
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.run_directory import Run, compute_run_fingerprint
from speechbrain_ser.corpora.prepare import prepare_dataset
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.data.manifests import build_manifests, load_written_manifests, write_manifest
from speechbrain_ser.data.starting_model import list_recipe_encoders
from speechbrain_ser.errors import InputError
from speechbrain_ser.experiments.dependencies import (
    DerivedMember,
    MemberResolver,
    compute_member_digest,
    compute_run_digests,
)
from speechbrain_ser.experiments.final_model import check_refit_members, select_final_fold, write_final_model
from speechbrain_ser.experiments.fold_runner import run_fold_with_lock
from speechbrain_ser.experiments.results import FoldAggregator
from speechbrain_ser.experiments.run_state import RunResolver, RunState
from speechbrain_ser.experiments.starting_point import apply_starting_model
from speechbrain_ser.experiments.transcription import transcribe_dataset
from speechbrain_ser.storage.atomic import remove_partial_writes
from speechbrain_ser.tasks import create_task

if TYPE_CHECKING:  # imports torch
    from speechbrain_ser.training.trainer import Trainer

logger = logging.getLogger(__name__)


class Experiment:
    """Coordinates the steps of a run. `run_to_completion` performs all that remain.

    The constructor validates the data and the run directory. It loads no model and writes nothing to the directory.

    Arguments
    ---------
    recipe : Recipe
        The recipe, with no sweep or seed list left to expand.
    dataset : Dataset | None
        A prepared dataset. By default it is prepared from the recipe, or from the run's manifests if they were edited.

    Attributes
    ----------
    requested_folds : list[int]
        The fold numbers to train, from 1.
    encoders : list[tuple[str, str]]
        The modality and source of each pretrained encoder that the trainer loads.
    prerequisites : list[Experiment]
        The member experiments to complete first.
    """

    def __init__(self, recipe: Recipe, dataset: Dataset | None = None) -> None:
        run = self._load_dataset(recipe, dataset)
        if dataset is None and not recipe.data.manifests and run.outputs.is_edited("manifests"):
            manifest_directory = run.directory / "manifests"
            logger.info("Using the edited manifests in %s.", manifest_directory)
            run = self._load_dataset(recipe.with_overrides(manifests=manifest_directory), None)

        fold_count = len(self.dataset.folds)
        self.requested_folds = sorted(set(recipe.execution.folds or range(1, fold_count + 1)))
        if self.requested_folds[-1] > fold_count:
            raise InputError(f"folds: this corpus has folds 1 to {fold_count}, not {self.requested_folds[-1]}.")
        self.task = create_task(self.dataset.labels, self.dataset.targets, recipe.task)
        self.encoders = [] if recipe.members.combines_runs else list_recipe_encoders(recipe)
        self._trainer: Trainer | None = None
        self._worker_lock: FileLock | None = None

        member_resolver = MemberResolver(self.recipe, self.dataset, self.digests, run, self.requested_folds)
        self._members = [
            Experiment(member.recipe, member.dataset) if isinstance(member, DerivedMember) else member
            for member in member_resolver.resolve_members()
        ]
        self.prerequisites = [member for member in self._members if isinstance(member, Experiment)]
        self._check_same_run(run)
        check_refit_members(self.recipe, [member for member in self._members if isinstance(member, Run)])

    @property
    def fingerprint(self) -> str:
        """A digest of the settings, data and code. Equivalent experiments have the same one."""
        return compute_run_fingerprint(self.recipe, self.digests)

    @property
    def run(self) -> Run:
        """The run directory. Until it is claimed, it changes if an equivalent recipe creates one."""
        return self._run_resolver.resolve_run()

    @property
    def is_complete(self) -> bool:
        """Whether the requested folds, the final model and the aggregate outputs all exist."""
        return not self._create_state().list_missing_outputs()

    def list_pending_folds(self) -> list[int]:
        """Return the numbers of the requested folds that are not finished."""
        return self._create_state().list_pending_folds()

    def check_outputs(self) -> None:
        """Raise InputError if a remaining output cannot be written."""
        self._create_state().check_writable()

    def write_preparation_files(self) -> None:
        """Write the manifests and the corpus statistics, without claiming the run directory."""
        state = self._create_state()
        with state.run.create_lock("run"):
            self._check_same_run(state.run)
            has_replaced_run = self._replace_different_run(state.run)
            # The manifests of a claimed run may contain automatic transcripts, which only `train` computes.
            if has_replaced_run or not (self.dataset.needs_transcription and state.is_claimed()):
                state.write_preparation_files()

    def load_trainer(self) -> Trainer:
        """Return the trainer. The first call loads the models, transcribes if needed and claims the run directory."""
        if self._trainer is not None:
            return self._trainer
        from speechbrain_ser.training import create_trainer  # imports torch

        state = self._create_state()
        state.check_writable()
        first_fold_number = min(state.list_pending_folds(), default=0)
        trainer = create_trainer(self.recipe, self.dataset, state.run, self._list_member_runs(), first_fold_number)
        if self.dataset.needs_transcription:
            transcribe_dataset(self.recipe, self.dataset)
        self._claim_run(state)
        self._trainer = trainer
        return trainer

    def release_trainer(self) -> None:
        """Drop the trainer, so that its models' memory is free for the next experiment."""
        self._trainer = None
        if self._worker_lock is not None:
            self._worker_lock.release()
            Path(self._worker_lock.lock_file).unlink(missing_ok=True)
            self._worker_lock = None

    def run_fold(self, fold_number: int) -> None:
        """Train and test the fold `fold_number` unless it is finished, waiting for any process that has locked it."""
        run_fold_with_lock(self.load_trainer(), fold_number)

    def write_final_outputs(self) -> None:
        """Write the final model, the aggregate results and the report."""
        trainer = self.load_trainer()
        state = self._create_state()
        with state.run.create_lock("run"):
            missing_outputs = state.list_missing_outputs()
            finished_folds = state.list_finished_folds()
            remove_partial_writes(state.run.directory)
            final_fold = select_final_fold(trainer, finished_folds)
            if "model" in missing_outputs:
                write_final_model(trainer, finished_folds, final_fold)
            aggregator = FoldAggregator(self.recipe, self.dataset, state.run, trainer.members, finished_folds)
            aggregator.write_outputs(missing_outputs, final_fold)

    def run_to_completion(self) -> Run:
        """Perform every remaining step in this process, and return the run."""
        state = self._create_state()
        if not state.list_missing_outputs():
            self._check_same_run(state.run)  # another process may have written it since the constructor's check
            self._warn_if_code_changed(state.run)
            return state.run
        pending_folds = state.list_pending_folds()
        if pending_folds and self.recipe.run_options.get("test_only"):
            raise InputError(f"test_only: {state.run.directory} has not finished fold {pending_folds[0]}.")
        state.check_writable()
        for prerequisite in self.prerequisites:
            prerequisite.run_to_completion()

        self._log_dataset_summary()
        try:
            self._run_pending_folds()
            self.write_final_outputs()
        finally:
            self.release_trainer()
        return self.run

    def _load_dataset(self, recipe: Recipe, dataset: Dataset | None) -> Run:
        """Set `recipe`, `dataset` and `digests`, and return the run that they identify."""
        self.recipe = recipe
        with recipe.isolate_imports():
            self.dataset = apply_starting_model(recipe, dataset or prepare_dataset(recipe.data))
        self.digests = compute_run_digests(recipe, self.dataset)
        self._run_resolver = RunResolver(recipe, self.digests)
        return self.run

    def _create_state(self) -> RunState:
        return RunState(self.run, self.recipe, self.dataset, self.requested_folds)

    def _list_member_runs(self) -> list[Run]:
        return [member.run if isinstance(member, Experiment) else member for member in self._members]

    def _compute_input_digests(self) -> dict[str, str]:
        """Return the `inputs` of run.json: `digests`, the pretrained weights' revisions and the members' digest."""
        input_digests = dict(self.digests)
        for encoder_number, (_, source) in enumerate(self.encoders, 1):
            input_digests[run_inputs.format_encoder_weights_key(encoder_number)] = get_revision(source)
        if self.dataset.needs_transcription:
            input_digests[run_inputs.ASR_WEIGHTS] = get_revision(self.recipe.data.asr_model)
        input_digests[run_inputs.MEMBER_RUNS] = compute_member_digest(self._list_member_runs())
        return input_digests

    def _check_same_run(self, run: Run) -> None:
        """Raise InputError if the directory of `run` holds the outputs of other settings or inputs."""
        # Revisions are slow to look up, and an unclaimed directory has none to compare with.
        input_digests = self._compute_input_digests() if run.read_record() else {}
        run.check_same_run(self.recipe, input_digests)

    def _replace_different_run(self, run: Run) -> bool:
        """Replace a different run that `_check_same_run` accepted under the lock. Return True if there was one."""
        if run.read_record() is None:
            return False
        input_digests = self._compute_input_digests()
        if not run.find_differences(self.recipe, input_digests):
            return False
        logger.info("%s holds a different run without a checkpoint or a result, which is replaced.", run.directory)
        run.replace_record(self.recipe, input_digests)
        return True

    def _claim_run(self, state: RunState) -> None:
        """Write the preparation files and the run.json that reserves the directory, then read the manifests."""
        run = state.run
        with run.create_lock("run"):
            self._check_same_run(run)
            is_resumed = not self._replace_different_run(run) and state.is_claimed()
            state.write_preparation_files()
            if not state.is_claimed():
                run.write_record(self.recipe, self._compute_input_digests())

            has_pending_fit = bool(state.list_pending_folds()) or run.outputs.is_missing("model")
            if has_pending_fit and not run.is_input("manifests"):  # as an input, they have been read and validated
                if is_resumed:
                    self._update_manifests(run)
                load_written_manifests(self.dataset, run.directory / "manifests")
            self._worker_lock = run.create_worker_lock()
            self._worker_lock.acquire()
        self._run_resolver.cache_run(run)

    def _update_manifests(self, run: Run) -> None:
        """Rewrite the manifests of a resumed run, whose audio paths and extra columns may have changed."""
        dataset = self.dataset
        manifests = build_manifests(dataset.segments, dataset.folds, dataset.corpus.synthetic, dataset.targets)
        for name, table in manifests.items():
            with run.outputs.open_output(f"manifests/{name}") as path:
                write_manifest(table, path)

    def _run_pending_folds(self) -> None:
        """Run the folds that no other process has locked, then wait for the others and run any that failed there."""
        trainer = self.load_trainer()
        for blocking in (False, True):
            for fold_number in self.list_pending_folds():
                run_fold_with_lock(trainer, fold_number, blocking)

    def _log_dataset_summary(self) -> None:
        corpus = self.dataset.corpus
        heading = f"{self.recipe.name} on {corpus.name}: {len(self.dataset.segments)} segments, {corpus.protocol}."
        logger.info("\n".join([heading, *corpus.notes]))

    def _warn_if_code_changed(self, run: Run) -> None:
        record = run.read_record()
        if record and record["inputs"].get(run_inputs.PACKAGE_CODE) != self.digests[run_inputs.PACKAGE_CODE]:
            logger.warning(
                "%s was trained by another version of speechbrain_ser's code. These are its stored results.",
                run.directory,
            )
