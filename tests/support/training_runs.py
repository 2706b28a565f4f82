"""Recipes and readers for the tests of training."""

from pathlib import Path

import pandas as pd

SPEECH_RECIPE = "recipes/custom/speech/recommended.yaml"
FUSION_RECIPE = "recipes/custom/fusion/recommended.yaml"


def read_probabilities(directory):
    """Return the class probabilities in the predictions.csv of a run or fold `directory`, sorted by ID."""
    predictions = pd.read_csv(Path(directory, "predictions.csv"))
    return predictions.set_index("ID").filter(regex="^p_").sort_index()
