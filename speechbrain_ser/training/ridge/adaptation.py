"""Adapting a trained linear output layer to a few labels, by ridge regression on its residuals.

The adapted logits are `scale * (start_weight * start_logits + correction)`. The correction is fitted to what the
weighted start leaves of the one-hot targets. Its bias removes the start's offset on the new audio, which is most of
the start's error, and its coefficients learn the rest as labels accumulate.
"""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.training.ridge.solvers import RidgeHyperparameters, RidgeProblem, create_solver

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
START_WEIGHTS = (0.0125, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.45)
SCALES = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0)
# The median, and the standard deviation of the logarithm, of the log-normal prior of each hyperparameter.
PENALTY_PRIOR = (0.5, 1.0)
START_WEIGHT_PRIOR = (0.25, 0.5)
SCALE_PRIOR = (4.0, 0.35)
LIKELIHOOD_WEIGHT = 0.25  # the segments of a speaker are not independent
RELEVANCE_FLOOR = 0.1  # as a fraction of the mean, so that a feature that the start ignores can still be learned
# A fit to few rows of a class underestimates that class on new rows, whatever their weights. Its logit is raised by
# this, divided by the square root of its row count.
RARE_CLASS_OFFSET = 3.0
MIN_CLASS_ROW_COUNT = 4
MIN_VARIANCE = 1e-12


@dataclass(frozen=True)
class LinearLayer:
    """A linear layer's `weight`, of shape (outputs, features), and `bias`, of shape (outputs,)."""

    weight: Tensor
    bias: Tensor

    def compute_logits(self, features: Tensor) -> Tensor:
        """Map `features`, of shape (rows, features), to (rows, outputs)."""
        return functional.linear(features, self.weight, self.bias)


@dataclass(frozen=True)
class Adaptation:
    """The result of `adapt_layer`.

    Attributes
    ----------
    layer : LinearLayer
        The adapted layer. Its logits are calibrated for the class priors of the row weights.
    hyperparameters : dict[str, float]
        The geometric means of the penalty and the start's weight, over the averaged candidates.
    """

    layer: LinearLayer
    hyperparameters: dict[str, float]


def _compute_log_prior(values: Tensor, prior: tuple[float, float]) -> Tensor:
    median, deviation = prior
    return -0.5 * ((values / median).log() / deviation).square()


def _compute_feature_scales(centered_features: Tensor, start: LinearLayer) -> Tensor:
    """Scale each feature by its squared weights in `start`, and all of them to a mean variance of 1.

    The features that separate emotions in the start's training data are the likeliest to do so in new data.
    """
    relevance = start.weight.square().sum(0)
    relevance = relevance / relevance.mean().clamp_min(MIN_VARIANCE) + RELEVANCE_FLOOR
    return relevance / (centered_features * relevance).square().mean().clamp_min(MIN_VARIANCE).sqrt()


@torch.no_grad()
def adapt_layer(
    start: LinearLayer,
    features: Tensor,
    targets: Floats,
    row_weights: Floats,
    groups: Integers,
    training_row_count: int | None = None,
) -> Adaptation:
    """Adapt a linear classifier to labelled rows.

    A few labels cannot select one set of hyperparameters reliably. The candidates are therefore averaged, each
    weighted by its prior and by its likelihood on held-out groups. With one group, the prior decides.

    Arguments
    ---------
    start : LinearLayer
        Gives calibrated logits for equal class priors. A class that it does not know has zero weights.
    features : Tensor
        The layer's input for the labelled rows, of shape (rows, features).
    targets : Floats
        The target distributions, of shape (rows, outputs).
    row_weights : Floats
        The sample weights, of shape (rows,), with a mean of 1.
    groups : Integers
        The speaker group of each row.
    training_row_count : int or None
        A problem that is too large to hold out every group holds out the rows from this index. None means no row.

    Returns
    -------
    Adaptation
        The new layer.
    """
    start = LinearLayer(start.weight - start.weight.mean(0), start.bias - start.bias.mean())
    start_logits = start.compute_logits(features)
    feature_means = features.mean(0)
    feature_scales = _compute_feature_scales(features - feature_means, start)
    target_tensor = torch.tensor(targets).float()
    weight_tensor = torch.tensor(row_weights).float()
    # The regression is linear in its targets, so one fit to both blocks serves every start weight.
    problem = RidgeProblem(
        blocks=[(features - feature_means) * feature_scales],
        is_text=[False],
        targets=torch.cat([target_tensor - 1 / targets.shape[1], start_logits], dim=1),
        row_weights=weight_tensor,
        groups=groups,
        training_row_count=training_row_count or len(features),
    )
    solver = create_solver(problem)

    start_weights, scales = torch.tensor(list(itertools.product(START_WEIGHTS, SCALES))).T
    log_priors = _compute_log_prior(start_weights, START_WEIGHT_PRIOR) + _compute_log_prior(scales, SCALE_PRIOR)
    multipliers = torch.stack([scales, -scales * start_weights], dim=1)  # of the fits to the two blocks of targets
    log_posteriors = []
    for penalty in PENALTIES:
        indices, outputs = solver.predict_held_out(RidgeHyperparameters(penalty, text_weight=0))
        fitted_targets, fitted_start = outputs.chunk(2, dim=1)
        terms = torch.stack([fitted_targets, fitted_start - start_logits[indices]])
        log_probabilities = torch.tensordot(multipliers, terms, dims=1).log_softmax(-1)
        log_likelihoods = (log_probabilities * target_tensor[indices]).sum(-1) @ weight_tensor[indices]
        penalty_log_prior = _compute_log_prior(torch.tensor(penalty), PENALTY_PRIOR)
        log_posteriors.append(LIKELIHOOD_WEIGHT * log_likelihoods + log_priors + penalty_log_prior)
    posterior = torch.cat(log_posteriors).softmax(0).reshape(len(PENALTIES), -1)

    weight = torch.zeros_like(start.weight)
    bias = RARE_CLASS_OFFSET / target_tensor.sum(0).clamp_min(MIN_CLASS_ROW_COUNT).sqrt()
    for penalty, mean_multipliers in zip(PENALTIES, posterior @ multipliers, strict=True):
        (coefficients,), intercepts = solver.solve_primal(RidgeHyperparameters(penalty, 0), problem.row_count)
        coefficients = coefficients * feature_scales
        target_weight, start_weight = coefficients.chunk(2)
        target_bias, start_bias = (intercepts - coefficients @ feature_means).chunk(2)
        weight += mean_multipliers[0] * target_weight + mean_multipliers[1] * (start_weight - start.weight)
        bias += mean_multipliers[0] * target_bias + mean_multipliers[1] * (start_bias - start.bias)
    hyperparameters = {
        "penalty": round(float((posterior.sum(1) @ torch.tensor(PENALTIES).log()).exp()), 2),
        "start_weight": round(float((posterior.sum(0) @ start_weights.log()).exp()), 2),
    }
    return Adaptation(LinearLayer(weight, bias), hyperparameters)
