"""`reproduce`: run the paper's unfinished experiments, then write its tables and figures."""

import itertools
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speechbrain_ser.config.loading import load_recipe, parse_overrides
from speechbrain_ser.config.pretrained import split_revision
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.config.sweep import expand_sweep, parse_sweep_grid
from speechbrain_ser.data.corpus import (
    AGREEMENT_TABLE,
    CLASS_FREQUENCY_TABLE,
    SESSION_TABLE,
    STATISTICS_TABLE,
    SUBSET_TABLE,
)
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.errors import InputError, format_suggestion
from speechbrain_ser.experiments.dry_run import format_plan
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.experiments.scheduling import launch_experiments
from speechbrain_ser.experiments.sweep import complete_experiments, log_failure
from speechbrain_ser.reporting import paper_tables
from speechbrain_ser.reporting.published_results import PaperExperiment, find_study
from speechbrain_ser.storage.outputs import OutputDirectory

logger = logging.getLogger(__name__)

# Overriding one of these keys leaves a run comparable with the published results.
TABLE_FORMAT_KEYS = {"columns", "sheet", "encoding", "role_channels"}
KEYS_UNSPECIFIED_BY_PAPER = {
    "label_match",
    "seed",
    "split_seed",
    "number_of_epochs",
    "batch_size",
    "grad_accumulation_factor",
    "schedule",
    "warmup",
    "precision",
    "final_model",
    "asr_model",
}
# File stems by table key. The paper numbers the statistics table of each of its two corpora.
CORPUS_TABLE_STEMS = {
    CLASS_FREQUENCY_TABLE: "table_1",
    AGREEMENT_TABLE: "kappa",
    SUBSET_TABLE: "selection",
    SESSION_TABLE: "sessions",
}
STATISTICS_TABLE_STEMS = {"CEMO": "table_2", "IEMOCAP": "table_3"}
CROSS_CORPUS_FILES = [f"{paper_tables.CROSS_CORPUS_TABLE}{suffix}" for suffix in (".md", ".csv", ".tex")]


@dataclass(frozen=True)
class PlannedRun:
    """One seed of one of the paper's experiments.

    Attributes
    ----------
    corpus : str
        The name of the directory in `recipes/`.
    paper_experiment : PaperExperiment
        The experiment and its published results.
    recipe : Recipe
        Its recipe, with the overrides and the seed applied.
    follows_paper : bool
        Whether the overrides preserve the paper's corpus, encoders and model.
    """

    corpus: str
    paper_experiment: PaperExperiment
    recipe: Recipe
    follows_paper: bool

    @property
    def name(self) -> str:
        """The corpus, the experiment and any nonzero seed, for messages."""
        name = f"{self.corpus} {self.paper_experiment.name}"
        seed = self.recipe.training.seed
        return f"{name} (seed {seed})" if seed else name


type PlannedExperiment = tuple[PlannedRun, Experiment | None]  # None if validation failed


def _select_corpus_overrides(corpus: str, overrides: dict[str, str], corpora: Collection[str]) -> dict[str, str]:
    """Return the unscoped `overrides`, and those scoped to `corpus`, as in `--IEMOCAP.lr`.

    With several `corpora`, an unscoped `data_folder` contains a subdirectory for each.
    """
    corpus_overrides = {key: value for key, value in overrides.items() if "." not in key}
    if "output_folder" in corpus_overrides:
        corpus_overrides["results_folder"] = corpus_overrides.pop("output_folder")
    if "data_folder" in corpus_overrides and len(corpora) > 1:
        corpus_overrides["data_folder"] = str(Path(corpus_overrides["data_folder"]) / corpus)
    for scoped_key, value in overrides.items():
        if "." not in scoped_key:
            continue
        scope, key = scoped_key.split(".", 1)
        if scope.lower() not in map(str.lower, corpora):
            raise InputError(f"--{scoped_key}: '{scope}' is not one of the corpora to reproduce.")
        if scope.lower() == corpus.lower():
            corpus_overrides[key] = value
    return corpus_overrides


def _list_encoder_names(recipe: Recipe) -> list[str]:
    return [split_revision(source)[0] for _, source in recipe.encoders]


def _follows_paper(recipe: Recipe, paper_recipe: Recipe) -> bool:
    changed_keys = set(recipe.find_differences(paper_recipe.fingerprint))
    if _list_encoder_names(recipe) == _list_encoder_names(paper_recipe):  # the paper specifies no revision
        changed_keys -= {"speech_encoder", "text_encoder"}
    return changed_keys <= TABLE_FORMAT_KEYS | KEYS_UNSPECIFIED_BY_PAPER


def _plan_experiment(corpus: str, paper_experiment: PaperExperiment, overrides: dict[str, str]) -> list[PlannedRun]:
    recipe_path = f"recipes/{corpus}/{paper_experiment.name}.yaml"
    paper_recipe = load_recipe(recipe_path)
    if not paper_recipe.model.speech_encoder:  # the baseline has no pretrained encoder to replace
        overrides = {key: value for key, value in overrides.items() if key != "speech_encoder"}
    recipe = load_recipe(recipe_path, [f"--{key}={value}" for key, value in overrides.items()])
    follows_paper = _follows_paper(recipe, paper_recipe)
    if parse_sweep_grid(recipe) or recipe.data.targets:
        raise InputError("reproduce does not support sweep or targets. Use train, with one recipe.")
    return [PlannedRun(corpus, paper_experiment, seed_recipe, follows_paper) for seed_recipe in expand_sweep(recipe)]


def plan_runs(corpora: Sequence[str], overrides: list[str]) -> list[PlannedRun]:
    """List the runs of the studies of `corpora`, with the command-line `overrides` applied. No data is read."""
    studies = dict(map(find_study, corpora))
    planned_runs = []
    for corpus, paper_experiments in studies.items():
        corpus_overrides = _select_corpus_overrides(corpus, parse_overrides(overrides), studies)
        for paper_experiment in paper_experiments:
            planned_runs += _plan_experiment(corpus, paper_experiment, corpus_overrides)
    return planned_runs


def _create_experiments(planned_runs: Sequence[PlannedRun]) -> list[PlannedExperiment]:
    """Validate every run before any is trained. Failures are logged, or raised if all of a corpus's runs fail."""
    plan: list[PlannedExperiment] = []
    failures: list[tuple[PlannedRun, InputError]] = []
    for planned_run in planned_runs:
        try:
            plan.append((planned_run, Experiment(planned_run.recipe)))
        except InputError as error:
            plan.append((planned_run, None))
            failures.append((planned_run, error))
    readable_corpora = {planned_run.corpus for planned_run, experiment in plan if experiment}
    for planned_run, failure in failures:
        if planned_run.corpus not in readable_corpora:
            raise failure
        log_failure(planned_run.name, failure)
    return plan


def _create_table_outputs(planned_run: PlannedRun) -> OutputDirectory:
    return OutputDirectory("reproduce", planned_run.recipe.execution.results_folder / "tables")


def _collect_results(plan: Sequence[PlannedExperiment]) -> list[paper_tables.ExperimentResult]:
    """Group the finished seeds of each of the paper's experiments."""
    results = []
    groups = itertools.groupby(plan, lambda item: (item[0].corpus, item[0].paper_experiment))
    for (corpus, paper_experiment), seed_plan in groups:
        runs = []
        follows_paper = True
        for planned_run, experiment in seed_plan:
            if experiment is None or not experiment.run.has_results:
                continue
            runs.append(experiment.run)
            if not planned_run.follows_paper or experiment.recipe.data.manifests:
                follows_paper = False
        results.append(paper_tables.ExperimentResult(corpus, paper_experiment, runs, follows_paper))
    return results


def _write_corpus_tables(dataset: Dataset, directory: Path) -> None:
    corpus = dataset.corpus
    stems = CORPUS_TABLE_STEMS | {STATISTICS_TABLE: STATISTICS_TABLE_STEMS.get(corpus.name, "corpus")}
    for key, table in dataset.corpus_tables.items():
        if key in stems:  # a user's corpus reader may add tables that the paper does not have
            title = f"{corpus.name}, {table.title}"
            paper_tables.write_table(table.frame, directory / stems[key], title, corpus.synthetic)


def _write_tables(plan: Sequence[PlannedExperiment]) -> None:
    """Write every table and figure, and print the result tables."""
    first_run, _ = plan[0]
    outputs = _create_table_outputs(first_run)
    results = _collect_results(plan)
    # Reversed, so that each corpus keeps the dataset of its first valid experiment.
    datasets = {planned_run.corpus: experiment.dataset for planned_run, experiment in reversed(plan) if experiment}
    markdown_tables = []
    for corpus, dataset in datasets.items():
        corpus_results = [result for result in results if result.corpus == corpus]
        with outputs.open_output(corpus) as directory:
            _write_corpus_tables(dataset, directory)
            markdown_tables += paper_tables.write_result_tables(corpus_results, directory)
            paper_tables.write_figures(corpus_results, directory)
    with outputs.open_outputs() as directory:
        cross_corpus_table = paper_tables.write_cross_corpus_table(results, directory)
    if cross_corpus_table:
        markdown_tables.append(cross_corpus_table)
    print("", *markdown_tables, f"Tables and figures: {outputs.path}", sep="\n")


def _run_table_job(planned_runs: Sequence[PlannedRun]) -> None:
    """Write the tables of `planned_runs`. This is the job that runs after their training jobs."""
    _write_tables(_create_experiments(planned_runs))


def reproduce_paper(
    corpora: Sequence[str], overrides: list[str], experiment_names: Sequence[str] | None = None, dry_run: bool = False
) -> bool:
    """Run the paper's unfinished experiments, then write its tables and figures.

    Arguments
    ---------
    corpora : Sequence[str]
        Names of directories in `recipes/`, in any letter case.
    overrides : list[str]
        Command-line overrides for every recipe. `--CORPUS.key` applies to one corpus.
    experiment_names : Sequence[str] | None
        The experiments to run, such as "speech/baseline". All by default.
    dry_run : bool
        Only print the pending work and its estimated disk use.

    Returns
    -------
    bool
        False if a selected experiment failed validation or training. The others still run.
    """
    planned_runs = plan_runs(corpora, overrides)
    available_names = [planned_run.paper_experiment.name for planned_run in planned_runs]
    selected_names = experiment_names or available_names
    for name in selected_names:
        if name not in available_names:
            suggestion = format_suggestion(name, available_names)
            raise InputError(f"--experiments: there is no experiment '{name}'.{suggestion}")

    plan = _create_experiments(planned_runs)
    selected_plan = [
        (planned_run, experiment)
        for planned_run, experiment in plan
        if planned_run.paper_experiment.name in selected_names
    ]
    valid_experiments = [experiment for _, experiment in selected_plan if experiment]
    are_all_valid = len(valid_experiments) == len(selected_plan)
    if dry_run:
        print(format_plan(valid_experiments))
        return are_all_valid

    corpus_names = {planned_run.corpus for planned_run in planned_runs}
    _create_table_outputs(planned_runs[0]).check_writable(*corpus_names, *CROSS_CORPUS_FILES)
    if planned_runs[0].recipe.execution.launcher == "none":
        complete_experiments(valid_experiments)
    else:
        table_job = partial(_run_table_job, planned_runs)
        has_finished = launch_experiments(valid_experiments, table_job, command="reproduce")
        if not has_finished:
            return are_all_valid

    _write_tables(plan)
    failed_names = [
        planned_run.name for planned_run, experiment in selected_plan if not (experiment and experiment.is_complete)
    ]
    if failed_names:
        logger.error(
            "error: %d of %d experiments failed: %s", len(failed_names), len(selected_plan), ", ".join(failed_names)
        )
    return not failed_names
