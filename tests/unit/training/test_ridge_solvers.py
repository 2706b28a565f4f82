"""The ridge solvers on ill-conditioned and singular problems."""

import math

import numpy as np
import pytest
import torch

from speechbrain_ser import InputError
from speechbrain_ser.training.ridge import solvers
from speechbrain_ser.training.ridge.solvers import ExactSolver, IterativeSolver, RidgeHyperparameters, RidgeProblem


def create_problem(features):
    row_count = len(features)
    return RidgeProblem(
        blocks=[features],
        is_text=[False],
        targets=torch.randn(row_count, 2, generator=torch.Generator().manual_seed(1)),
        row_weights=torch.ones(row_count),
        groups=np.arange(row_count),
        training_row_count=row_count,
    )


@pytest.fixture
def ill_conditioned_problem():
    """Return a problem on which conjugate gradients need more than 1,000 iterations at a penalty of 1e-5."""
    features = torch.randn(400, 400, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    return create_problem(features * torch.logspace(0, -3, 400) * math.sqrt(14))


def test_ill_conditioned_problem_converges(ill_conditioned_problem):
    features = torch.cat([ill_conditioned_problem.blocks[0] / 20, torch.ones(400, 1)], dim=1).double()
    system = features @ features.T + 1e-5 * torch.eye(400)
    expected = torch.linalg.solve(system, ill_conditioned_problem.targets.double())
    solution = IterativeSolver(ill_conditioned_problem).solve_dual(RidgeHyperparameters(1e-5, 1), 400)
    assert (solution - expected).norm() / expected.norm() < 1e-3


def test_unconverged_solution_raises(ill_conditioned_problem, monkeypatch):
    monkeypatch.setattr(solvers, "MAX_ITERATIONS", 5)
    with pytest.raises(InputError, match=r"ridge_penalties.*0\.001.*do not converge in 5 iterations"):
        IterativeSolver(ill_conditioned_problem).solve_dual(RidgeHyperparameters(0.001, 1), 400)


def test_singular_system_raises():
    solver = ExactSolver(create_problem(torch.zeros(10, 4)))
    with pytest.raises(InputError, match=r"ridge_penalties.*1e-12"):
        solver.solve_dual(RidgeHyperparameters(1e-12, 1), 10)
