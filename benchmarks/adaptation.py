"""Measure adaptation to a few labels, against the starting model and against training from nothing.

Each table has the columns wav, speaker and label, with the model's class names, and is a corpus that the model was not
trained on. Its clips pass through telephone codecs. Each draw tests on a third of the speakers, and takes labels from
the others: at random from a balanced pool, or through `select` from a pool that is 80% neutral.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.telephone_embeddings import load_embeddings, sample_clips
from speechbrain_ser.annotation.active_learning import select_segments
from speechbrain_ser.annotation.selection_export import SelectionOptions
from speechbrain_ser.arrays import Floats
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.recipe import Recipe
from speechbrain_ser.data.class_priors import estimate_class_priors
from speechbrain_ser.data.starting_model import find_starting_model
from speechbrain_ser.metrics.calibration import Calibration
from speechbrain_ser.models import RidgeHead
from speechbrain_ser.models.runtime import configure_allocator
from speechbrain_ser.reporting.tables import format_markdown
from speechbrain_ser.tasks import create_task
from speechbrain_ser.training.adaptation_trainer import compute_layer_inputs, copy_output_layer
from speechbrain_ser.training.encoder_inputs import Example
from speechbrain_ser.training.pretrained_model import load_starting_model, transfer_head
from speechbrain_ser.training.ridge.adaptation import LinearLayer, adapt_layer
from speechbrain_ser.training.ridge.fitting import standardize_features
from speechbrain_ser.training.ridge.search import HyperparameterSearch
from speechbrain_ser.training.ridge.solvers import RidgeProblem

LABEL_COUNTS = (10, 20, 50, 100)
NEUTRAL_RATIO = 4  # neutral clips for each other clip, in the pool of `select`
ALERT_LABELS = ["anger", "fear"]


@dataclass(frozen=True)
class EncodedCorpus:
    """A corpus as the starting model sees it.

    Attributes
    ----------
    clips : pd.DataFrame
        The sampled clips, with the model's probabilities in `p_<label>`.
    embeddings : torch.Tensor
        The input of the model's head for each clip.
    layer_inputs : torch.Tensor
        The input of its output layer.
    start_layer : LinearLayer
        That layer, as adaptation starts from it.
    labels : list[str]
        The model's classes.
    """

    clips: pd.DataFrame
    embeddings: torch.Tensor
    layer_inputs: torch.Tensor
    start_layer: LinearLayer
    labels: list[str]


@torch.no_grad()
def encode_corpus(recipe: Recipe, table_path: Path, cache_directory: Path) -> EncodedCorpus:
    """Run the `pretrained_model` of `recipe` on a sample of `table_path`, with embeddings from `cache_directory`."""
    start = find_starting_model(recipe)
    assert start is not None
    model = load_starting_model(recipe, start).eval()
    clips = sample_clips(table_path)
    embeddings = torch.tensor(load_embeddings(model, clips, cache_directory))
    probabilities = model.output_transform.apply(model.head(embeddings).numpy())
    clips[[f"p_{label}" for label in model.labels]] = probabilities
    label_match = start.match_labels(recipe, clips)
    if label_match is None or label_match.output_labels != model.labels:
        raise SystemExit(f"The labels of {table_path} must be among {', '.join(model.labels)}.")
    model = transfer_head(model, model.labels, label_match)
    return EncodedCorpus(
        clips, embeddings, compute_layer_inputs(model, embeddings), copy_output_layer(model), model.labels
    )


def draw_labels(clips: pd.DataFrame, seed: int) -> Iterator[tuple[str, int, pd.DataFrame]]:
    """Yield the pool's name, the number of labels and the labelled rows of `clips`, for each pool and number."""
    rng = np.random.default_rng(seed)
    clips = clips.sample(frac=1, random_state=rng)
    is_in_balanced_pool = clips.groupby("label").cumcount() < clips["label"].value_counts().min()
    balanced_pool = clips[is_in_balanced_pool].sample(frac=1, random_state=rng)
    neutral_clips = clips[clips["label"] == "neutral"]
    other_clips = clips[clips["label"] != "neutral"].head(len(neutral_clips) // NEUTRAL_RATIO)
    pool = pd.concat([neutral_clips, other_clips])
    pool = pool.assign(ID=pool.index, call=pool["speaker"], start=0.0, stop=pool["duration"])
    for label_count in LABEL_COUNTS:
        yield "balanced", label_count, balanced_pool.head(label_count)
        selection = select_segments(pool, label_count, SelectionOptions.random_fraction, seed=seed)
        yield "select", label_count, selection.set_index("ID")


def train_from_nothing(corpus: EncodedCorpus, labelled: pd.DataFrame, recipe: Recipe) -> Floats:
    """Fit the ridge head of `recipe` to the `labelled` clips, and return its scores for every clip of `corpus`."""
    task = create_task(corpus.labels, [], recipe.task)
    head = RidgeHead(widths=[corpus.embeddings.shape[1]], classes=len(corpus.labels))
    design_matrix = corpus.embeddings[labelled.index.tolist()]
    standardize_features(head, design_matrix, len(labelled))
    groups = pd.factorize(labelled["speaker"])[0]
    problem = RidgeProblem(
        blocks=[design_matrix],
        is_text=[False],
        targets=torch.tensor(task.encode_ridge_targets(labelled)).float(),
        row_weights=torch.tensor(task.compute_sample_weights(labelled)).float(),
        # The recipe would refuse a single speaker, so the penalty is then selected on held-out clips.
        groups=groups if groups.any() else np.arange(len(labelled)),
        training_row_count=len(labelled),
    )
    search = HyperparameterSearch(problem, [Example(row) for row in labelled.index], corpus.clips, task, {})
    hyperparameters = search.select_hyperparameters(recipe.training.ridge_penalties, [1.0], None)
    (weight,), bias = search.get_solver(None).solve_primal(hyperparameters, len(labelled))
    return LinearLayer(weight, bias).compute_logits(head.standardize_embeddings(corpus.embeddings)).numpy()


def compute_scores(corpus: EncodedCorpus, labelled: pd.DataFrame, baseline_recipe: Recipe) -> dict[str, Floats]:
    """Return each system's class scores for every clip of `corpus`, after it is fitted to the `labelled` clips."""
    task = create_task(corpus.labels, [], baseline_recipe.task)  # it balances the classes, as adaptation does
    adaptation = adapt_layer(
        corpus.start_layer,
        features=corpus.layer_inputs[labelled.index.tolist()],
        targets=task.encode_targets(labelled),
        row_weights=task.compute_sample_weights(labelled),
        groups=pd.factorize(labelled["speaker"])[0],
    )
    logits = adaptation.layer.compute_logits(corpus.layer_inputs).numpy()
    calibration = Calibration([1 / len(corpus.labels)] * len(corpus.labels))
    priors = estimate_class_priors(labelled, corpus.labels)
    return {
        "starting model": task.get_predictions(corpus.clips),
        "from nothing": train_from_nothing(corpus, labelled, baseline_recipe),
        "adapted": calibration.with_class_priors(priors, corpus.labels).apply(logits),
        "adapted, equal priors": logits,
    }


def compute_metrics(scores: pd.DataFrame, reference_labels: pd.Series) -> dict[str, float]:
    """Score the rows of `scores` that `reference_labels` has, in percent. A class that it lacks is not predicted."""
    predicted_labels = scores.loc[reference_labels.index].idxmax(axis=1)
    is_correct = predicted_labels == reference_labels
    is_neutral = reference_labels == "neutral"
    weighted_accuracy = NEUTRAL_RATIO * is_correct[is_neutral].mean() + is_correct[~is_neutral].mean()
    return {
        "UA": 100 * is_correct.groupby(reference_labels).mean().mean(),
        "Accuracy at 80% neutral": 100 * weighted_accuracy / (NEUTRAL_RATIO + 1),
        "Neutral classified as anger or fear": 100 * predicted_labels[is_neutral].isin(ALERT_LABELS).mean(),
        "Recall of anger and fear": 100
        * predicted_labels[reference_labels.isin(ALERT_LABELS)].isin(ALERT_LABELS).mean(),
    }


def run_draw(corpus: EncodedCorpus, baseline_recipe: Recipe, seed: int) -> list[dict[str, object]]:
    """Return one row of metrics for each pool, number of labels and system, on the test speakers of `seed`."""
    clips = corpus.clips
    speakers = np.random.default_rng(seed).permutation(sorted(set(clips["speaker"])))
    is_test = clips["speaker"].isin(speakers[: max(1, len(speakers) // 3)])
    rows: list[dict[str, object]] = []
    for pool_name, label_count, labelled in draw_labels(clips[~is_test], seed):
        for system, scores in compute_scores(corpus, labelled, baseline_recipe).items():
            corpus_scores = pd.DataFrame(scores, columns=corpus.labels)[sorted(set(clips["label"]))]
            metrics = compute_metrics(corpus_scores, clips["label"][is_test])
            rows.append({"Draw": seed, "Pool": pool_name, "Labels": label_count, "System": system, **metrics})
    return rows


def print_table(results: pd.DataFrame, metric: str, row_keys: list[str]) -> None:
    """Print the mean of `metric` in `results`, with a row for each of `row_keys` and a column for each label count."""
    table = results.pivot_table(metric, index=row_keys, columns="Labels", sort=False).rename(columns=str)
    print(f"{metric}\n\n{format_markdown(table.reset_index())}\n")


def main() -> None:
    """Print UA for each corpus, and the means of all metrics over the corpora."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+", metavar="TABLE", help="a CSV file for each corpus")
    parser.add_argument("--model", default="starter", help="the speech model to start from")
    parser.add_argument("--draws", type=int, default=20, help="the number of seeds, counted from 0")
    parser.add_argument("--cache", type=Path, default=Path("results/embeddings"), help="directory of the embeddings")
    parser.add_argument("--output", type=Path, help="a CSV file for the metrics of every draw")
    options = parser.parse_args()
    configure_allocator()
    recipe = load_recipe("recipes/custom/speech/adapt.yaml", [f"--pretrained_model={options.model}"])
    baseline_recipe = load_recipe("recipes/custom/speech/recommended.yaml")
    rows = []
    for table_path in options.tables:
        corpus = encode_corpus(recipe, table_path, options.cache)
        for seed in range(options.draws):
            rows += [{"Corpus": table_path.stem} | row for row in run_draw(corpus, baseline_recipe, seed)]
    results = pd.DataFrame(rows)
    if options.output:
        results.to_csv(options.output, index=False)
    print_table(results, "UA", ["Corpus", "Pool", "System"])
    for metric in results.columns[results.columns.get_loc("UA") :]:
        print_table(results, metric, ["Pool", "System"])


if __name__ == "__main__":
    main()
