"""The ridge solvers against scikit-learn's `Ridge`."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from speechbrain_ser.training.ridge.solvers import ExactSolver, IterativeSolver, RidgeHyperparameters, RidgeProblem

pytestmark = pytest.mark.parametrize("solver_class", [ExactSolver, IterativeSolver])

ROW_COUNT = 300
TRAINING_ROW_COUNT = 250
HYPERPARAMETERS = RidgeHyperparameters(penalty=0.3, text_weight=3)


@pytest.fixture(scope="module")
def ridge_problem():
    """Return a problem with 40 speech features, 15 text features, and one speaker in its validation rows."""
    generator = torch.Generator().manual_seed(0)
    speech_features = torch.randn(ROW_COUNT, 40, generator=generator)
    text_features = torch.randn(ROW_COUNT, 15, generator=generator)
    return RidgeProblem(
        blocks=[speech_features, text_features],
        is_text=[False, True],
        targets=torch.eye(3)[speech_features[:, :3].argmax(1)] - 1 / 3,
        row_weights=torch.rand(ROW_COUNT, generator=generator) + 0.5,
        groups=np.arange(ROW_COUNT) // 50,
        training_row_count=TRAINING_ROW_COUNT,
    )


@pytest.fixture(scope="module")
def expected_outputs(ridge_problem):
    """Return scikit-learn's outputs for the validation rows, on features that are scaled like the solvers' kernel."""
    speech_features, text_features = ridge_problem.blocks
    bias_feature = torch.ones(ROW_COUNT, 1)
    features = torch.cat([speech_features * (0.25 / 40) ** 0.5, text_features * (0.75 / 15) ** 0.5, bias_feature], 1)
    training_rows = slice(TRAINING_ROW_COUNT)
    reference = Ridge(alpha=HYPERPARAMETERS.penalty, fit_intercept=False)
    sample_weights = ridge_problem.row_weights[training_rows].numpy()
    reference.fit(features[training_rows], ridge_problem.targets[training_rows], sample_weights)
    return reference.predict(features[TRAINING_ROW_COUNT:])


def test_coefficients_match_scikit_learn(solver_class, ridge_problem, expected_outputs):
    coefficients, bias = solver_class(ridge_problem).solve_primal(HYPERPARAMETERS, TRAINING_ROW_COUNT)
    valid_features = torch.cat(ridge_problem.blocks, 1)[TRAINING_ROW_COUNT:]
    np.testing.assert_allclose(valid_features @ torch.cat(coefficients, 1).T + bias, expected_outputs, atol=2e-3)


def test_held_out_outputs_match_scikit_learn(solver_class, ridge_problem, expected_outputs):
    indices, outputs = solver_class(ridge_problem).predict_held_out(HYPERPARAMETERS)
    np.testing.assert_allclose(outputs[indices >= TRAINING_ROW_COUNT], expected_outputs, atol=2e-3)
