"""Train the recommended recipe with one change at a time, and evaluate per-fold selection among the variants."""

import argparse
from pathlib import Path

from benchmarks.common import format_arguments
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.reporting.comparison import compare_runs, select_run_per_fold
from speechbrain_ser.reporting.tables import format_interval, format_markdown

type Ablations = dict[str, dict[str, object]]  # the recipe overrides of each variant, by name

BASELINE_NAME = "recommended"
COMPONENT_PREFIX = "!name:speechbrain_ser.models."
MLP_HEAD_OVERRIDES = {"head": f"{COMPONENT_PREFIX}PaperHead", "lr": 1e-3, "number_of_epochs": 20, "batch_size": 32}
SPEECH_ABLATIONS: Ablations = {
    BASELINE_NAME: {},
    "no telephone copies": {"speech_augment": "[]"},
    "no class weights": {"class_balanced": False},
    "last layer's mean": {"speech_pooling": f"{COMPONENT_PREFIX}LastLayerMean"},
    "learned layer weights": MLP_HEAD_OVERRIDES | {"speech_pooling": f"{COMPONENT_PREFIX}WeightedLayers"},
    "speed copies": {"speech_augment": "[telephone, speed]"},
    "noise copies": {"speech_augment": "[telephone, noise]"},
    "gain copies": {"speech_augment": "[telephone, gain]"},
    "whisper-base": {"speech_encoder": "openai/whisper-base"},
    "two encoders": {"speech_encoder": "[openai/whisper-small, openai/whisper-base]"},
}
FUSION_ABLATIONS: Ablations = {
    BASELINE_NAME: {},
    "plain concatenation": {"ridge_text_weights": "[1.0]"},
    "late fusion": {"late_fusion": True},
    "late fusion, fitted weight": {"late_fusion": True, "fit_fusion_weight": True},
}
ABLATIONS_BY_KIND = {"speech": SPEECH_ABLATIONS, "fusion": FUSION_ABLATIONS}


def main() -> None:
    """Train the baseline and the requested variants, and print their comparison."""
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options override keys of the recipe.", allow_abbrev=False
    )
    parser.add_argument("corpus", help="the name of a directory in recipes/")
    parser.add_argument("kind", choices=list(ABLATIONS_BY_KIND), help="the type of recipe")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*SPEECH_ABLATIONS, *FUSION_ABLATIONS],
        metavar="CHANGE",
        help="train only these variants and the baseline",
    )
    options, user_overrides = parser.parse_known_args()
    recipe_path = Path("recipes", options.corpus, options.kind, "recommended.yaml")
    ablations = ABLATIONS_BY_KIND[options.kind]
    requested_names = {BASELINE_NAME, *(options.only or ablations)}
    names = [name for name in ablations if name in requested_names]
    runs = []
    for name in names:
        recipe = load_recipe(recipe_path, format_arguments(**ablations[name]) + user_overrides)
        runs.append(Experiment(recipe).run_to_completion())
    print(format_markdown(compare_runs(runs, names)))
    _, metrics = select_run_per_fold(runs, names)
    print(f"Per-fold selection among these variants: UA {metrics['ua']:.1f} {format_interval(metrics['ua_ci95'])}")


if __name__ == "__main__":
    main()
