"""The paper's balanced subset of CEMO: four classes, each as large as the callers' Positive class."""

from typing import NamedTuple

import pandas as pd

from speechbrain_ser.storage.atomic import compute_digest

CLASSES = ("anger", "fear", "neutral", "positive")
MIN_DURATION_SECONDS = 0.4
MAX_DURATION_SECONDS = 7.5


class SubsetStages(NamedTuple):
    """The segments at each stage of the selection.

    Arguments
    ---------
    callers : pandas.DataFrame
        The callers' segments of `CLASSES`.
    callers_in_range : pandas.DataFrame
        Those within the duration limits.
    added_from_agents : pandas.DataFrame
        The agents' segments that complete the Anger class.
    subset : pandas.DataFrame
        The balanced subset.
    """

    callers: pd.DataFrame
    callers_in_range: pd.DataFrame
    added_from_agents: pd.DataFrame
    subset: pd.DataFrame


def select_subset(segments: pd.DataFrame, seed: int) -> SubsetStages:
    """Select the balanced subset.

    Arguments
    ---------
    segments : pandas.DataFrame
        With `ID`, `speaker`, `role`, `label`, `start`, `stop` and `coders_agree`.
    seed : int
        The `split_seed` setting. The result does not depend on the row order.

    Returns
    -------
    SubsetStages
        The subset and the intermediate selections, with the index of `segments`.
    """
    candidates = segments[segments["label"].isin(CLASSES)]
    durations = (candidates["stop"] - candidates["start"]).round(6)
    in_range = candidates[durations.between(MIN_DURATION_SECONDS, MAX_DURATION_SECONDS)]
    callers = in_range[in_range["role"] == "caller"]
    class_size = int((callers["label"] == "positive").sum())
    samples = {label: _sample_callers(callers[callers["label"] == label], class_size, seed) for label in CLASSES}

    agent_anger = in_range[(in_range["role"] == "agent") & (in_range["label"] == "anger")]
    added_from_agents = _sample_agents(agent_anger, class_size - len(samples["anger"]), seed)
    return SubsetStages(
        callers=candidates[candidates["role"] == "caller"],
        callers_in_range=callers,
        added_from_agents=added_from_agents,
        subset=pd.concat([*samples.values(), added_from_agents]),
    )


def _rank_within_speaker(segments: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Add `rank`, from 0 for each speaker: unanimous segments first, then in a random order fixed by `seed`."""
    random_keys = [compute_digest([seed, segment_id]) for segment_id in segments["ID"]]
    ranked = segments.assign(is_disputed=~segments["coders_agree"], random_key=random_keys)
    ranked = ranked.sort_values(["is_disputed", "random_key"])
    ranks = ranked.groupby("speaker").cumcount()
    return ranked.assign(rank=ranks, repeats_speaker=ranks > 0)


def _sample_callers(segments: pd.DataFrame, sample_count: int, seed: int) -> pd.DataFrame:
    """Select `sample_count` rows: one per speaker first, then unanimous ones, spread evenly over the speakers."""
    ranked = _rank_within_speaker(segments, seed).sort_values(["repeats_speaker", "is_disputed", "rank", "random_key"])
    return segments.loc[ranked.index[:sample_count]]


def _sample_agents(segments: pd.DataFrame, sample_count: int, seed: int) -> pd.DataFrame:
    """Select `sample_count` rows, spread evenly over the speakers."""
    ranked = _rank_within_speaker(segments, seed).sort_values(["rank", "is_disputed", "random_key"])
    return segments.loc[ranked.index[:sample_count]]
