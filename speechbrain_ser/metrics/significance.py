"""Confidence intervals and paired tests that resample speakers and include the variance between seeds.

A system is one recipe's predictions on a fixed set of segments, as one table for each seed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Floats, Integers

RESAMPLE_COUNT = 2000
PERMUTATION_COUNT = 10_000
DRAWS_PER_BATCH = 100
MIN_SPEAKER_COUNT = 5  # with fewer speakers, the interval also covers a bootstrap over segments
MAX_EXHAUSTIVE_SPEAKER_COUNT = 14  # up to this count, the sign-flip test enumerates every permutation
MIN_VARIANCE = 1e-18  # a smaller variance is rounding error
TIE_TOLERANCE = 1e-9

type System = Sequence[pd.DataFrame]


class AdditiveMetric(NamedTuple):
    """A metric that depends only on sums over segments, so that resampling is one matrix product.

    Arguments
    ---------
    compute_sums : Callable
        Takes a predictions table and a column name. Returns sums of shape (groups, statistics), with one row for
        each value of that column.
    compute_score : Callable
        Reduces sums of shape (..., statistics) to the metric, of shape (...).
    limits : tuple[float, float]
        The lowest and the highest possible value.
    """

    compute_sums: Callable[[pd.DataFrame, str], Floats]
    compute_score: Callable[[Floats], Floats]
    limits: tuple[float, float]

    def compute_mean_sums(self, system: System, group_column: str) -> Floats:
        """Return the sums for each value of `group_column`, averaged over the seeds of `system`."""
        return np.mean([self.compute_sums(table, group_column) for table in system], axis=0)

    def compute_per_seed(self, system: System) -> list[float]:
        """Return the metric for each seed of `system`."""
        return [float(self.compute_score(self.compute_sums(table, "speaker").sum(axis=0))) for table in system]


def _compute_seed_effects(metric: AdditiveMetric, system: System, group_column: str) -> Floats:
    """Return the change in the score when one group has one seed's predictions, of shape (seeds, groups)."""
    sums = np.array([metric.compute_sums(table, group_column) for table in system])
    mean_sums = sums.mean(axis=0)
    total_sums = mean_sums.sum(axis=0)
    return metric.compute_score(total_sums + (sums - mean_sums)) - metric.compute_score(total_sums)


def _get_variance_weights(systems: Sequence[System]) -> list[tuple[System, float]]:
    """Pair each system that has several seeds with the factor from one seed's variance to its contribution."""
    # A system with one seed takes the other system's variance.
    single_seed_count = sum(len(system) == 1 for system in systems)
    return [(system, 1 / len(system) + single_seed_count) for system in systems if len(system) > 1]


def _estimate_seed_variance(metric: AdditiveMetric, systems: Sequence[System]) -> tuple[float, float]:
    """Return the variance that seeds add to the mean scores of `systems`, and its degrees of freedom.

    Each fold is trained from its own random stream, so each fold of each system is an independent estimate. The
    speakers of one fold are not, since they share a model.
    """
    variances = []
    degrees_of_freedom = []
    for system, weight in _get_variance_weights(systems):
        tables = [table if "fold" in table else table.assign(fold=1) for table in system]
        fold_variances = _compute_seed_effects(metric, tables, "fold").var(axis=0, ddof=1)
        for variance in fold_variances[fold_variances > MIN_VARIANCE]:
            variances.append(weight * variance)
            degrees_of_freedom.append(len(system) - 1)
    if not variances:
        return 0.0, math.inf
    total_variance = sum(variances)
    # Welch's (1947) formula. Satterthwaite's is biased low when each estimate has few degrees of freedom.
    effective_degrees = total_variance**2 / np.sum(np.square(variances) / np.add(degrees_of_freedom, 2)) - 2
    return total_variance, min(effective_degrees, sum(degrees_of_freedom))


def _estimate_resampled_seed_variance(metric: AdditiveMetric, systems: Sequence[System], group_column: str) -> float:
    """Return the seed variance that resampling `group_column` already includes, as differences between groups."""
    variance = 0.0
    for system, weight in _get_variance_weights(systems):
        effects = _compute_seed_effects(metric, system, group_column)
        segment_fractions = system[0].groupby(group_column).size().to_numpy() / len(system[0])
        residuals = effects - effects.sum(axis=1, keepdims=True) * segment_fractions
        variance += weight * residuals.var(axis=0, ddof=1).sum()
    return variance


def _add_seed_error(draws: Floats, metric: AdditiveMetric, systems: Sequence[System], group_column: str) -> Floats:
    """Replace the seed variance in `draws`, which resample `group_column`, with the full Student's t seed error."""
    seed_variance, degrees_of_freedom = _estimate_seed_variance(metric, systems)
    if seed_variance == 0:
        return draws
    resampled_variance = _estimate_resampled_seed_variance(metric, systems, group_column)
    duplicated_variance = min(resampled_variance, seed_variance)  # so that seeds never narrow the distribution
    scale = math.sqrt(max(0, 1 - duplicated_variance / max(float(draws.var()), MIN_VARIANCE)))
    seed_errors = math.sqrt(seed_variance) * np.random.default_rng(1).standard_t(degrees_of_freedom, len(draws))
    return draws.mean() + scale * (draws - draws.mean()) + seed_errors


def _compute_bootstrap_bounds(metric: AdditiveMetric, systems: Sequence[System], group_column: str) -> Floats:
    """Return the 2.5th and 97.5th percentiles of a bootstrap over the values of `group_column`."""
    system_sums = [metric.compute_mean_sums(system, group_column) for system in systems]
    group_count = len(system_sums[0])
    group_probabilities = np.full(group_count, 1 / group_count)
    generator = np.random.default_rng(0)
    batches = []
    for _ in range(RESAMPLE_COUNT // DRAWS_PER_BATCH):
        multiplicities = generator.multinomial(group_count, group_probabilities, size=DRAWS_PER_BATCH)
        scores = [metric.compute_score(multiplicities @ sums) for sums in system_sums]
        batches.append(scores[0] if len(scores) == 1 else scores[1] - scores[0])
    draws = _add_seed_error(np.concatenate(batches), metric, systems, group_column)
    return np.percentile(draws, [2.5, 97.5])


def compute_confidence_interval(metric: AdditiveMetric, *systems: System) -> list[float] | None:
    """Compute a 95% percentile bootstrap interval over speakers.

    Arguments
    ---------
    metric : AdditiveMetric
        The metric to resample.
    *systems : System
        One system, for the interval of its score; or two, for the second's score minus the first's.

    Returns
    -------
    list[float] or None
        The lower and upper bounds, or None if there is only one speaker.
    """
    speaker_count = systems[0][0]["speaker"].nunique()
    if speaker_count < 2:
        return None
    # A few speakers can have similar scores by chance, which would give too narrow an interval.
    group_columns = ["speaker", "ID"] if speaker_count < MIN_SPEAKER_COUNT else ["speaker"]
    bounds = np.concatenate([_compute_bootstrap_bounds(metric, systems, column) for column in group_columns])

    # The seed error is unbounded, and the metric is not.
    minimum, maximum = metric.limits
    limits = (minimum, maximum) if len(systems) == 1 else (minimum - maximum, maximum - minimum)
    bounds = bounds.clip(*limits)
    return [float(bounds.min()), float(bounds.max())]


def _generate_swap_masks(speaker_count: int) -> Iterator[Integers]:
    """Yield (permutations, speakers) masks that are 1 where a speaker's systems are swapped. The first row is all 0."""
    if speaker_count <= MAX_EXHAUSTIVE_SPEAKER_COUNT:
        bit_patterns = np.arange(1 << speaker_count)[:, None]
        yield (bit_patterns >> np.arange(speaker_count)) & 1
        return
    generator = np.random.default_rng(0)
    yield np.zeros((1, speaker_count), int)
    for _ in range(PERMUTATION_COUNT // DRAWS_PER_BATCH):
        yield generator.choice([1, 0], (DRAWS_PER_BATCH, speaker_count))


def _compute_permuted_differences(metric: AdditiveMetric, first: System, second: System) -> Floats:
    """Return the score difference under each permutation. The first is the observed difference."""
    first_sums = metric.compute_mean_sums(first, "speaker")
    second_sums = metric.compute_mean_sums(second, "speaker")
    batches = []
    for swap_masks in _generate_swap_masks(len(first_sums)):
        swapped_sums = swap_masks @ (second_sums - first_sums)
        first_scores = metric.compute_score(first_sums.sum(axis=0) + swapped_sums)
        second_scores = metric.compute_score(second_sums.sum(axis=0) - swapped_sums)
        batches.append(second_scores - first_scores)
    return np.concatenate(batches)


def run_paired_test(metric: AdditiveMetric, first: System, second: System) -> dict[str, Any]:
    """Compare two systems on the same segments with a two-sided sign-flip test over speakers.

    Arguments
    ---------
    metric : AdditiveMetric
        The metric to compare.
    first : System
        The baseline.
    second : System
        The system to compare with the baseline.

    Returns
    -------
    dict[str, Any]
        `difference`, the mean score of `second` minus that of `first`; its interval `ci95`; and the p-value `p`.
    """
    differences = _compute_permuted_differences(metric, first, second)
    null_differences = np.tile(differences, math.ceil(PERMUTATION_COUNT / len(differences)))
    null_differences = _add_seed_error(null_differences, metric, [first, second], "speaker")
    is_as_extreme = np.abs(null_differences) >= abs(differences[0]) - TIE_TOLERANCE
    return {
        "difference": float(np.mean(metric.compute_per_seed(second)) - np.mean(metric.compute_per_seed(first))),
        "ci95": compute_confidence_interval(metric, first, second),
        "p": float(max(is_as_extreme.mean(), 1 / len(null_differences))),
    }
