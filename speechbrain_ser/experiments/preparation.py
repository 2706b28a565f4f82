"""`prepare`: write a recipe's manifests and corpus statistics without training."""

from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.config.sweep import expand_sweep
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.reporting.summary import format_corpus_summary


def prepare_recipe(hparams_file: str, overrides: list[str]) -> None:
    """Print the corpus statistics, and write the manifests of each run of `hparams_file` with its `overrides`."""
    recipes = expand_sweep(load_recipe(hparams_file, overrides))
    experiments = [Experiment(recipe) for recipe in recipes]
    print(format_corpus_summary(experiments[0].dataset))
    for experiment in experiments:
        experiment.write_preparation_files()
        print(f"Manifests: {experiment.run.directory / 'manifests'}")
