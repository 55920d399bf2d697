"""Ridge penalties, which keep matrices invertible and estimates finite."""

import numpy as np

from remwatch.engine.inference.likelihood import Evaluation, Likelihood
from remwatch.engine.inference.newton import Iterate, NewtonSolver
from remwatch.engine.runtime.arrays import Floats, Ints

# A diagonal entry up to this value belongs to a term that never varies.
MAX_ZERO_VARIANCE = 1e-200
REFIT_TOLERANCE = 1e-3


def build_ridge(matrices: Floats, fraction: Floats | float) -> Floats:
    """Return diagonal matrices with `fraction` of the diagonals of `matrices`, and 1 where a diagonal entry is 0."""
    diagonals = matrices.diagonal(axis1=-2, axis2=-1)
    ridge_diagonals = np.where(diagonals > MAX_ZERO_VARIANCE, diagonals * fraction, 1.0)
    return np.asarray(ridge_diagonals[..., None] * np.eye(diagonals.shape[-1]))


@np.errstate(all="ignore")
def refit_with_ridge(likelihood: Likelihood, start: Floats, free_indices: Ints, sample_size: int) -> Floats:
    """Return `start` with the coefficients at `free_indices` refitted to `likelihood`.

    A ridge penalty with the information of one of the `sample_size` observations shrinks them towards `start`, so
    they are finite even under separation.
    """
    submatrix = np.ix_(free_indices, free_indices)
    initial = likelihood.evaluate(start)
    penalty = build_ridge(initial.information[submatrix], 1 / sample_size)

    def expand_coefficients(free_coefficients: Floats) -> Floats:
        coefficients = start.copy()
        coefficients[free_indices] = free_coefficients
        return coefficients

    def apply_penalty(evaluation: Evaluation) -> Evaluation:
        displacement = (evaluation.coefficients - start)[free_indices]
        return Evaluation(
            evaluation.coefficients[free_indices],
            evaluation.loglik - float(displacement @ penalty @ displacement) / 2,
            evaluation.gradient[free_indices] - penalty @ displacement,
            evaluation.information[submatrix] + penalty,
        )

    def evaluate(free_coefficients: Floats) -> Evaluation:
        return apply_penalty(likelihood.evaluate(expand_coefficients(free_coefficients)))

    penalized = apply_penalty(initial)
    solver = NewtonSolver(sample_size, penalized.information)
    maximum = solver.maximize(evaluate, Iterate.from_evaluation(penalized), REFIT_TOLERANCE)
    return expand_coefficients(maximum.evaluation.coefficients)
