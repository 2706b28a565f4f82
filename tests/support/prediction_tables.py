"""Small tables of class predictions."""

import pandas as pd


def create_prediction_table(speakers, labels, predicted_labels):
    """Create a table from three strings that have one character for each segment."""
    columns = {"speaker": list(speakers), "label": list(labels), "predicted": list(predicted_labels)}
    return pd.DataFrame(columns).reset_index(names="ID")
