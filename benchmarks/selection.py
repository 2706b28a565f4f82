"""Compare 200 labels that `select` picks with 400 random labels, on a corpus resampled to 80% neutral.

For each seed, a third of the speakers are the test set. The clips of the other speakers form the unlabelled pool, and
the labels of the corpus simulate the annotators. Other options override keys of the recipe, which must use RidgeHead.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from speechbrain_ser.annotation.active_learning import select_segments
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.model_source import resolve_model_directory
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.corpora.prepare import prepare_dataset
from speechbrain_ser.data.folds import make_fold_with_validation
from speechbrain_ser.models.model import EmotionModel
from speechbrain_ser.models.serialization import load_model
from speechbrain_ser.reporting.tables import format_markdown
from speechbrain_ser.training.feature_cache import FeatureStore
from speechbrain_ser.training.fold_split import FoldSplit
from speechbrain_ser.training.ridge_trainer import RidgeTrainer

LABEL_BUDGET = 200
RANDOM_FRACTION = 0.2
SEGMENTS_PER_CALL = 25
NEUTRAL_RATIO = 4  # neutral segments for each non-neutral segment in the pool
LOG_EPSILON = 1e-6
ACTIVE_STRATEGY = f"{LABEL_BUDGET} by select"
BASELINE_STRATEGY = f"{2 * LABEL_BUDGET} random"
# The `non_neutral_count` of `build_unlabelled_pool` for each table of results.
NON_NEUTRAL_COUNT_BY_TITLE = {"Neutral clips repeat": 400, "No clip repeats": None}


def oversample_neutral_clips(neutral_clips: pd.DataFrame, row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `row_count` rows of `neutral_clips`, repeated cyclically, with new probabilities for the duplicates.

    No acted corpus has enough neutral clips for a large pool, and exact duplicates would favor diversity sampling. The
    logits of a duplicate are therefore its speaker's mean plus noise from `rng` with the within-speaker covariance.
    """
    clip_count = len(neutral_clips)
    oversampled_clips = neutral_clips.iloc[np.arange(row_count) % clip_count].reset_index(drop=True)
    logits = np.log(neutral_clips.filter(regex="^p_") + LOG_EPSILON)
    logits = logits.sub(logits.mean(axis=1), axis=0)
    logits_by_speaker = logits.groupby(neutral_clips["speaker"])
    residuals = (logits - logits_by_speaker.transform("mean")).to_numpy()
    covariance = residuals.T @ residuals / (clip_count - logits_by_speaker.ngroups)
    duplicate_indices = oversampled_clips.index[clip_count:]
    duplicate_speakers = oversampled_clips.loc[duplicate_indices, "speaker"]
    mean_logits = logits_by_speaker.mean().loc[duplicate_speakers].to_numpy()
    noise = rng.multivariate_normal(np.zeros(len(covariance)), covariance, len(duplicate_indices))
    oversampled_clips.loc[duplicate_indices, logits.columns] = softmax(mean_logits + noise, axis=1)
    return oversampled_clips


def build_unlabelled_pool(clips: pd.DataFrame, non_neutral_count: int | None, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate the segments of analyzed calls that are mostly neutral.

    Arguments
    ---------
    clips : pd.DataFrame
        Rows of the dataset, with `p_<label>` columns.
    non_neutral_count : int or None
        The number of non-neutral clips. None selects the largest number that needs no duplicate neutral clips.
    rng : np.random.Generator
        The source of the shuffles and of the duplicates' probabilities.

    Returns
    -------
    pd.DataFrame
        Shuffled rows with the columns of an analysis, and `clip_index`, the index of the row in the dataset.
    """
    clips = clips.assign(clip_index=clips.index).sample(frac=1, random_state=rng)
    is_neutral = clips["label"] == "neutral"
    neutral_clips = clips[is_neutral]
    non_neutral_clips = clips[~is_neutral].head(non_neutral_count or len(neutral_clips) // NEUTRAL_RATIO)
    oversampled_clips = oversample_neutral_clips(neutral_clips, NEUTRAL_RATIO * len(non_neutral_clips), rng)
    pool = pd.concat([non_neutral_clips, oversampled_clips]).sample(frac=1, random_state=rng, ignore_index=True)
    call_indices = pool.groupby("speaker").cumcount() // SEGMENTS_PER_CALL
    call_names = pool["speaker"] + " " + call_indices.astype(str)
    return pool.assign(ID=pool.index, call=call_names, start=0.0, stop=pool["duration"])


def train_and_evaluate(trainer: RidgeTrainer, labelled_segments: pd.DataFrame, test_indices: np.ndarray) -> float:
    """Fit `trainer` on the distinct clips of `labelled_segments`, and return its UA on the rows `test_indices`."""
    segments = trainer.dataset.segments
    clip_indices = np.unique(labelled_segments["clip_index"])
    is_test = np.zeros(len(clip_indices), bool)
    fold = make_fold_with_validation(segments.iloc[clip_indices], is_test, seed=0).map_indices(clip_indices)
    trainer.fit(FoldSplit(fold_number=1, train=fold.train, valid=fold.valid, directory=trainer.run.directory))
    reference_labels = segments["label"].iloc[test_indices]
    predicted_labels = np.array(trainer.dataset.labels)[trainer.compute_logits(test_indices).argmax(axis=1)]
    class_recalls = (reference_labels == predicted_labels).groupby(reference_labels).mean()
    return 100 * class_recalls.mean()


def predict_probabilities(model_name: str, trainer: RidgeTrainer) -> pd.DataFrame:
    """Return the `p_<label>` columns that the model `model_name` predicts for the dataset of `trainer`."""
    model = load_model(resolve_model_directory(model_name))
    if not isinstance(model, EmotionModel):
        raise SystemExit(f"--model must be a single model, but {model_name} is an ensemble.")
    feature_store = FeatureStore(model, trainer.dataset, trainer.recipe, trainer.runtime)
    feature_store.fill_cache()
    logits = feature_store.compute_logits(np.arange(len(trainer.dataset.segments)))
    return pd.DataFrame(model.output_transform.apply(logits), columns=model.labels).add_prefix("p_")


def run_trial(trainer: RidgeTrainer, clips: pd.DataFrame, non_neutral_count: int | None, seed: int) -> dict[str, float]:
    """Compare the selection strategies on one random speaker split.

    Arguments
    ---------
    trainer : RidgeTrainer
        Fitted on each selection.
    clips : pd.DataFrame
        The trainer's dataset, with `p_<label>` columns.
    non_neutral_count : int or None
        Passed to `build_unlabelled_pool`.
    seed : int
        The seed of the split, the pool and the selection.

    Returns
    -------
    dict[str, float]
        A table row: the seed, the pool size, and the UA and number of non-neutral labels of each strategy.
    """
    rng = np.random.default_rng(seed)
    speakers = rng.permutation(sorted(set(clips["speaker"])))
    is_test = clips["speaker"].isin(speakers[: len(speakers) // 3])
    pool = build_unlabelled_pool(clips[~is_test], non_neutral_count, rng)
    selections = {
        f"{LABEL_BUDGET} random": pool.head(LABEL_BUDGET),
        BASELINE_STRATEGY: pool.head(2 * LABEL_BUDGET),
        ACTIVE_STRATEGY: select_segments(pool, LABEL_BUDGET, RANDOM_FRACTION, seed=seed),
    }
    row: dict[str, float] = {"Seed": seed, "Pool": len(pool)}
    for strategy, selection in selections.items():
        row[f"UA, {strategy}"] = train_and_evaluate(trainer, selection, np.flatnonzero(is_test))
    for strategy, selection in selections.items():
        row[f"Not neutral, {strategy}"] = (selection["label"] != "neutral").sum()
    return row


def print_results(title: str, rows: list[dict[str, float]]) -> None:
    """Print the trials in `rows` under `title`, with their mean and the UA gain of `select`."""
    table = pd.DataFrame(rows).astype({"Seed": str})
    mean_row = table.mean(numeric_only=True).to_frame().T.assign(Seed="mean")
    ua_gains = table[f"UA, {ACTIVE_STRATEGY}"] - table[f"UA, {BASELINE_STRATEGY}"]
    print(f"{title}\n\n{format_markdown(pd.concat([table, mean_row]))}\n")
    print(f"Against {BASELINE_STRATEGY}: {ua_gains.mean():+.1f} UA, standard error {ua_gains.sem():.1f}\n", flush=True)


def main() -> None:
    """Print one table for a pool with duplicate neutral clips, and one for a pool without."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("recipe", help="the recipe of a corpus with a class named neutral")
    parser.add_argument("--model", default="starter", help="the model whose probabilities guide the selection")
    parser.add_argument("--draws", type=int, default=5, help="the number of seeds, counted from 0")
    options, overrides = parser.parse_known_args()
    recipe = load_recipe(options.recipe, ["--speech_augment=[]", *overrides])
    dataset = prepare_dataset(recipe.data)
    trainer = RidgeTrainer(recipe, dataset, Run(Path()))  # `fit` writes nothing to the run directory
    clips = dataset.segments.join(predict_probabilities(options.model, trainer))
    for title, non_neutral_count in NON_NEUTRAL_COUNT_BY_TITLE.items():
        rows = [run_trial(trainer, clips, non_neutral_count, seed) for seed in range(options.draws)]
        print_results(title, rows)


if __name__ == "__main__":
    main()
