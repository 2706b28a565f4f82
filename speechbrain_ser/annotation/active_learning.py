"""Active learning: select the segments to annotate from the class probabilities of an analysis."""

import numpy as np
import pandas as pd
from scipy.special import entr

from speechbrain_ser.analysis.label_groups import is_neutral_label
from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.data.class_priors import RANDOM_SAMPLE

# A shorter segment is down-weighted: it is hard to label, and often an outlier only because it is short.
FULL_WEIGHT_SECONDS = 1.5
# The median logits of a speaker with fewer segments are shrunk mostly towards the median of all speakers.
SPEAKER_PRIOR_SEGMENT_COUNT = 5
UNCERTAINTY_WEIGHT = 0.5
LOG_EPSILON = 1e-6
# The other values of the column `sample`.
ACTIVE_SAMPLE = "chosen"
REDRAWN_SAMPLE = "redrawn"  # in the random sample, but not exported again, because an earlier round has it


def select_random_rows(segments: pd.DataFrame) -> pd.DataFrame:
    """Return the `segments` that are in a random sample; none if they have no column `sample`."""
    return segments[segments.reindex(columns=["sample"])["sample"].isin([RANDOM_SAMPLE, REDRAWN_SAMPLE])]


def get_default_call_limit(call_names: pd.Series, count: int) -> int:
    """Return twice the smallest per-call limit that yields `count` segments; `call_names` has one entry a segment."""
    call_sizes = call_names.value_counts().to_numpy()
    for limit in range(1, call_sizes.max()):
        if np.minimum(call_sizes, limit).sum() >= count:
            return 2 * limit
    return 2 * call_sizes.max()


def _compute_features(probabilities: Floats, speaker_ids: Integers) -> Floats:
    """Return each segment's logits relative to the global median, and to its speaker's median.

    The shape is (segment_count, 2 * class_count). On out-of-domain calls a model often predicts the wrong class, but
    its logits still respond to a change of emotion.
    """
    logits = np.log(probabilities + LOG_EPSILON)
    logits -= logits.mean(axis=1, keepdims=True)
    logits -= np.median(logits, axis=0)
    segment_counts = np.bincount(speaker_ids)[speaker_ids, None]
    speaker_medians = pd.DataFrame(logits).groupby(speaker_ids).transform("median").to_numpy()
    speaker_baselines = speaker_medians * segment_counts / (segment_counts + SPEAKER_PRIOR_SEGMENT_COUNT)
    return np.hstack([logits, logits - speaker_baselines])


def _compute_acquisition_weights(probabilities: pd.DataFrame, durations: Floats) -> Floats:
    """Weight each segment by its entropy, its duration in seconds, and its log-odds against the majority class."""
    neutral_columns = [column for column in probabilities if is_neutral_label(column.removeprefix("p_"))]
    majority_column = neutral_columns[0] if neutral_columns else probabilities.mean().idxmax()
    log_probabilities = np.log(probabilities + LOG_EPSILON)
    rarity = (log_probabilities.mean(axis=1) - log_probabilities[majority_column]).rank(pct=True).to_numpy()
    uncertainty = entr(probabilities.to_numpy()).sum(axis=1) / np.log(probabilities.shape[1])
    duration_weights = np.minimum(durations / FULL_WEIGHT_SECONDS, 1)
    return (1 + rarity + UNCERTAINTY_WEIGHT * uncertainty) * duration_weights


def _sample_farthest_points(candidates: pd.DataFrame, count: int, random_count: int, per_call: int | None) -> list[int]:
    """Return up to `count` row indices of `candidates`: the first `random_count`, then those of active learning."""
    probabilities = candidates.filter(regex="^p_").astype(float)
    call_ids = pd.factorize(candidates["call"])[0]
    speaker_ids = candidates.groupby(["call", "speaker"]).ngroup().to_numpy()
    features = _compute_features(probabilities.to_numpy(), speaker_ids)
    weights = _compute_acquisition_weights(probabilities, (candidates["stop"] - candidates["start"]).to_numpy())
    call_quotas = np.full(call_ids.max() + 1, per_call or get_default_call_limit(candidates["call"], count))

    squared_norms = np.square(features).sum(axis=1)
    # Squared distance to the nearest selected segment. The origin, which is the median segment, counts as selected.
    min_distances = squared_norms.copy()
    is_candidate = np.ones(len(candidates), bool)
    selected_rows: list[int] = []
    while len(selected_rows) < count:
        if len(selected_rows) < random_count:
            row = len(selected_rows)
        elif is_candidate.any():
            row = int(np.where(is_candidate, min_distances * weights**2, -np.inf).argmax())
        else:
            break
        selected_rows.append(row)
        is_candidate[row] = False
        distances = squared_norms - 2 * (features @ features[row]) + squared_norms[row]
        np.minimum(min_distances, distances, out=min_distances)
        call_quotas[call_ids[row]] -= 1
        if call_quotas[call_ids[row]] == 0:
            is_candidate[call_ids == call_ids[row]] = False
    return selected_rows


def select_segments(
    segments: pd.DataFrame, count: int, random_fraction: float, per_call: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """Draw a uniform random sample, then add segments by weighted farthest-point sampling.

    The random sample is drawn first, so it is independent of the model. It is drawn from all rows that are not in an
    earlier random sample: without those that active learning has taken, it would lack the unusual segments.

    Arguments
    ---------
    segments : pd.DataFrame
        With the columns `ID`, `call`, `speaker`, `start`, `stop` and `p_<label>...`. The optional column `sample` is
        "random" for a segment of an earlier random sample, "chosen" for any other that is already selected or
        labelled, and empty for a candidate. At least one row must be a candidate.
    count : int
        Maximum number of candidates to select.
    random_fraction : float
        Fraction of those that is drawn at random, from 0 to 1.
    per_call : int or None
        Number of selected segments at which farthest-point sampling skips a call; by default, that of
        `get_default_call_limit`. The random sample may exceed it, because a limit would under-represent long calls.
    seed : int
        Seed of the random sample and of the output order.

    Returns
    -------
    pd.DataFrame
        The selected candidates in random order, with `sample` set to "random" or "chosen". They are followed by the
        "redrawn" rows, which the random sample includes although they were already selected or labelled.
    """
    rng = np.random.default_rng(seed)
    segments = segments.sort_values("ID").iloc[rng.permutation(len(segments))].reset_index(drop=True)
    segments["sample"] = segments.get("sample", "")
    candidates = segments[segments["sample"] == ""]
    random_count = round(random_fraction * min(count, len(candidates)))
    selected_rows = _sample_farthest_points(candidates, count, random_count, per_call)
    sample_names = [RANDOM_SAMPLE] * random_count + [ACTIVE_SAMPLE] * (len(selected_rows) - random_count)
    selection = candidates.iloc[selected_rows].assign(sample=sample_names)

    # The random sample is the shuffled rows up to its last candidate.
    drawn_rows = segments.iloc[: max(candidates.index[:random_count], default=0)]
    redrawn_rows = drawn_rows[drawn_rows["sample"] == ACTIVE_SAMPLE].assign(sample=REDRAWN_SAMPLE)
    return pd.concat([selection.iloc[rng.permutation(len(selection))], redrawn_rows], ignore_index=True)
