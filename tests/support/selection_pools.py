"""Candidate tables for `select_segments`."""

import numpy as np
import pandas as pd
from scipy.special import softmax


def build_pool(probabilities, labels=("anger", "fear", "neutral"), call_count=20):
    """Return one 3-second segment per row of `probabilities`, assigned to `call_count` calls in turn."""
    table = pd.DataFrame(probabilities, columns=labels).add_prefix("p_")
    call_ids = table.index % call_count
    return table.assign(ID=table.index, call=call_ids, speaker=call_ids, start=0.0, stop=3.0)


def generate_imbalanced_probabilities():
    """Return shape (400, 3): anger is raised in rows 0 to 19, fear in rows 20 to 39, and the rest are neutral."""
    logits = np.random.default_rng(0).normal(0, 0.5, (400, 3)) + np.array([0, 0, 4])
    logits[:20, 0] += 3.5
    logits[20:40, 1] += 3.5
    return softmax(logits, axis=1)
