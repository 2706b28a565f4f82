"""Weighted ridge regression in its dual form: exact for small problems, iterative for large ones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from speechbrain_ser.errors import InputError

CHUNK_ROW_COUNT = 256
MAX_EXACT_ROW_COUNT = 12_000  # a kernel of 0.6 GB; the iterative solver's time and memory grow only linearly
RESIDUAL_TOLERANCE = 1e-4  # relative to the norm of the targets
MAX_ITERATIONS = 20_000  # the worst case for RESIDUAL_TOLERANCE at a condition number of 1.6e7
MIN_DENOMINATOR = 1e-30


class RidgeHyperparameters(NamedTuple):
    """The values that a fit selects on held-out speakers.

    Attributes
    ----------
    penalty : float
        The L2 penalty.
    text_weight : float
        The weight of the text kernel, relative to the sum of the speech kernels.
    last_layer : int or None
        The highest layer of the speech encoder that the head reads, or None for all layers.
    """

    penalty: float
    text_weight: float
    last_layer: int | None = None


@dataclass(frozen=True)
class RidgeProblem:
    """The data of a regression: the training rows, followed by the validation rows.

    Arguments
    ---------
    blocks : Sequence[Tensor]
        The standardized features of each branch, with shape (row_count, feature_count).
    is_text : Sequence[bool]
        Whether each block comes from a text encoder.
    targets : Tensor
        (row_count, output_count).
    row_weights : Tensor
        The sample weights, (row_count,).
    groups : np.ndarray
        The speaker group of each row, (row_count,). Cross-validation holds out one group at a time.
    training_row_count : int
        The number of rows before the first validation row.
    """

    blocks: Sequence[Tensor]
    is_text: Sequence[bool]
    targets: Tensor
    row_weights: Tensor
    groups: np.ndarray
    training_row_count: int

    @property
    def row_count(self) -> int:
        """The number of training and validation rows."""
        return len(self.targets)

    def compute_block_weights(self, text_weight: float) -> list[float]:
        """Return weights that give the kernel a mean diagonal of 1, with text at `text_weight` times speech."""
        speech_block_count = self.is_text.count(False)
        relative_weights = [text_weight if is_text else 1 / speech_block_count for is_text in self.is_text]
        total_weight = sum(relative_weights)
        return [
            weight / total_weight / block.shape[1] for weight, block in zip(relative_weights, self.blocks, strict=True)
        ]


class RidgeSolver(ABC):
    """A solver of `problem`. The kernel is the weighted sum of the blocks' inner products, plus 1 for the bias."""

    def __init__(self, problem: RidgeProblem) -> None:
        self.problem = problem

    @abstractmethod
    def solve_dual(self, hyperparameters: RidgeHyperparameters, row_count: int) -> Tensor:
        """Solve `(kernel + diag(penalty / row_weights)) @ dual = targets`.

        Arguments
        ---------
        hyperparameters : RidgeHyperparameters
            The penalty and the text weight.
        row_count : int
            The number of leading rows to fit.

        Returns
        -------
        Tensor
            The dual coefficients, (row_count, output_count).
        """

    @abstractmethod
    def predict_held_out(self, hyperparameters: RidgeHyperparameters) -> tuple[np.ndarray, Tensor]:
        """Return row indices, and their outputs from fits with `hyperparameters` that excluded their speakers."""

    def solve_primal(self, hyperparameters: RidgeHyperparameters, row_count: int) -> tuple[list[Tensor], Tensor]:
        """Compute the parameters of the linear layer.

        Arguments
        ---------
        hyperparameters : RidgeHyperparameters
            The penalty and the text weight.
        row_count : int
            The number of leading rows to fit.

        Returns
        -------
        coefficients : list[Tensor]
            For each block, (output_count, feature_count).
        bias : Tensor
            (output_count,).
        """
        dual = self.solve_dual(hyperparameters, row_count)
        return self._convert_to_primal(hyperparameters, dual), dual.sum(0)

    def _convert_to_primal(self, hyperparameters: RidgeHyperparameters, dual: Tensor) -> list[Tensor]:
        block_weights = self.problem.compute_block_weights(hyperparameters.text_weight)
        return [
            weight * dual.T @ block[: len(dual)]
            for weight, block in zip(block_weights, self.problem.blocks, strict=True)
        ]


class ExactSolver(RidgeSolver):
    """Solve by Cholesky factorization.

    One inverse yields all leave-one-speaker-out predictions, whose loss varies far less than that of a few validation
    speakers.
    """

    def __init__(self, problem: RidgeProblem) -> None:
        super().__init__(problem)
        self._kernels = [_compute_lower_gram(block) for block in problem.blocks]

    @override
    def solve_dual(self, hyperparameters: RidgeHyperparameters, row_count: int) -> Tensor:
        factor = self._factorize_system(hyperparameters, row_count)
        return torch.cholesky_solve(self.problem.targets[:row_count], factor)

    @override
    def predict_held_out(self, hyperparameters: RidgeHyperparameters) -> tuple[np.ndarray, Tensor]:
        problem = self.problem
        inverse = torch.cholesky_inverse(self._factorize_system(hyperparameters, problem.row_count))
        dual = inverse @ problem.targets
        outputs = problem.targets.clone()
        for group in np.unique(problem.groups):
            indices = torch.from_numpy(np.flatnonzero(problem.groups == group))
            outputs[indices] -= torch.linalg.solve(inverse[indices[:, None], indices], dual[indices])
        return np.arange(problem.row_count), outputs

    def _factorize_system(self, hyperparameters: RidgeHyperparameters, row_count: int) -> Tensor:
        system = torch.ones(row_count, row_count)
        block_weights = self.problem.compute_block_weights(hyperparameters.text_weight)
        for weight, kernel in zip(block_weights, self._kernels, strict=True):
            system.add_(kernel[:row_count, :row_count], alpha=weight)
        system.diagonal().add_(hyperparameters.penalty / self.problem.row_weights[:row_count])
        try:
            return torch.linalg.cholesky(system)
        except torch.linalg.LinAlgError as error:
            cause = "its system is not positive definite in fp32"
            raise _create_penalty_error(hyperparameters.penalty, cause) from error


class IterativeSolver(RidgeSolver):
    """Solve by conjugate gradients, without forming the kernel.

    Only the validation rows are held out: a problem of this size has enough of them to select hyperparameters.
    """

    @override
    def solve_dual(self, hyperparameters: RidgeHyperparameters, row_count: int) -> Tensor:
        penalties = hyperparameters.penalty / self.problem.row_weights[:row_count, None]
        residual = self.problem.targets[:row_count].clone()
        solution = torch.zeros_like(residual)
        direction = residual.clone()
        squared_norm = residual.square().sum(0)
        threshold = RESIDUAL_TOLERANCE**2 * squared_norm
        for _ in range(MAX_ITERATIONS):
            if (squared_norm <= threshold).all() or not squared_norm.isfinite().all():
                break
            product = self._multiply_kernel(hyperparameters, direction, slice(row_count)) + penalties * direction
            step_size = squared_norm / (direction * product).sum(0).clamp_min(MIN_DENOMINATOR)
            solution += step_size * direction
            residual -= step_size * product
            previous_squared_norm = squared_norm
            squared_norm = residual.square().sum(0)
            direction = residual + squared_norm / previous_squared_norm.clamp_min(MIN_DENOMINATOR) * direction
        if not (squared_norm <= threshold).all():
            cause = f"conjugate gradients do not converge in {MAX_ITERATIONS:,} iterations"
            raise _create_penalty_error(hyperparameters.penalty, cause)
        return solution

    @override
    def predict_held_out(self, hyperparameters: RidgeHyperparameters) -> tuple[np.ndarray, Tensor]:
        training_row_count = self.problem.training_row_count
        dual = self.solve_dual(hyperparameters, training_row_count)
        outputs = self._multiply_kernel(hyperparameters, dual, slice(training_row_count, None))
        return np.arange(training_row_count, self.problem.row_count), outputs

    def _multiply_kernel(self, hyperparameters: RidgeHyperparameters, dual: Tensor, rows: slice) -> Tensor:
        """Return `kernel[rows, : len(dual)] @ dual`."""
        block_coefficients = self._convert_to_primal(hyperparameters, dual)
        block_outputs = [
            block[rows] @ coefficients.T
            for block, coefficients in zip(self.problem.blocks, block_coefficients, strict=True)
        ]
        return torch.stack(block_outputs).sum(0) + dual.sum(0)


def create_solver(problem: RidgeProblem) -> RidgeSolver:
    """Return the exact solver if `problem` has at most MAX_EXACT_ROW_COUNT rows, and otherwise the iterative one."""
    if problem.row_count <= MAX_EXACT_ROW_COUNT:
        return ExactSolver(problem)
    return IterativeSolver(problem)


def _compute_lower_gram(block: Tensor) -> Tensor:
    """Compute the lower triangle of `block @ block.T`, which is all that a Cholesky factorization reads."""
    gram = torch.zeros(len(block), len(block))
    for start in range(0, len(block), CHUNK_ROW_COUNT):
        stop = start + CHUNK_ROW_COUNT
        gram[start:stop, :stop] = block[start:stop] @ block[:stop].T
    return gram


def _create_penalty_error(penalty: float, cause: str) -> InputError:
    return InputError(
        f"ridge_penalties: the ridge regression cannot be solved with the penalty {penalty:g}, since {cause}. "
        "Set larger values in ridge_penalties."
    )
