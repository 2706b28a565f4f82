"""A small corpus with ratings."""

import pandas as pd


def build_rated_rows(table_path):
    """Replace the labels in `table_path` with two ratings that follow the pitch, on very different scales."""
    rows = pd.read_csv(table_path, keep_default_na=False)
    pitch_index = rows.pop("label").map({"anger": 0, "fear": 1, "neutral": 2})
    jitter = rows.index % 5 / 20
    audio_paths = [table_path.parent / relative_path for relative_path in rows["wav"]]
    return rows.assign(wav=audio_paths, arousal=900 + 50 * pitch_index, valence=jitter - pitch_index)
