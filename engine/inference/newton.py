"""Newton's method with a backtracking line search, for maximizing a concave log-likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from remwatch.engine.inference.likelihood import Evaluation
from remwatch.engine.runtime.arrays import Floats
from remwatch.engine.runtime.jit import kernel

Objective = Callable[[Floats], Evaluation]

MAX_ITERATIONS = 200
MAX_LINE_SEARCH_TRIALS = 40
# The limit on how much one step changes the log rate of the average event.
MAX_LOG_RATE_CHANGE = 3.0
# A step is accepted if it gains this fraction of the first-order prediction (the Armijo condition).
MIN_GAIN_FRACTION = 0.01
RELATIVE_LOGLIK_ROUNDING_ERROR = 1e-12
# A pivot divided by its diagonal entry is the fraction of a term's variance that earlier terms leave unexplained.
MIN_RELATIVE_PIVOT = 1e-11

# On an exponential tail each Newton step shrinks the decrement only by a factor of about e, so steps are lengthened.
MIN_TAIL_DECREMENT_RATIO = 0.3
MAX_TAIL_DECREMENT_RATIO = 0.45
TAIL_STEP_SIZE = 6.0

# Under separation the decrement vanishes while the steps stay long.
MAX_SEPARATION_DECREMENT = 1e-8
MIN_SEPARATION_SQUARED_STEP = 1e-5
MIN_SEPARATION_STEP_PER_DECREMENT = 1e4
# Beyond this variance, relative to the variance at zero coefficients, rounding error hides the gradient and the step.
MAX_VARIANCE_INFLATION = 1e12


@dataclass(frozen=True)
class Iterate:
    """An evaluation of the objective, and the Newton step from it.

    Attributes:
        step: `covariance @ gradient`.
        covariance: The inverse of the information matrix, with a ridge if that is singular.
        decrement: `step @ gradient`, the squared distance to the maximum in standard errors.
    """

    evaluation: Evaluation
    step: Floats
    covariance: Floats
    decrement: float
    is_singular: bool

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> Iterate:
        """Compute the Newton step from `evaluation`."""
        covariance = evaluation.information.copy()
        min_relative_pivot = _invert_in_place(covariance, np.empty(len(covariance)))
        step = covariance @ evaluation.gradient
        decrement = float(step @ evaluation.gradient)
        return cls(evaluation, step, covariance, decrement, is_singular=not min_relative_pivot > MIN_RELATIVE_PIVOT)

    def is_converged(self, tolerance: float) -> bool:
        """Return whether the decrement is below `tolerance`, which a NaN decrement is not."""
        return self.decrement < tolerance


@dataclass(frozen=True)
class NewtonSolver:
    """Maximizes a log-likelihood of `event_count` events.

    `reference_information` is the metric for step lengths, usually the information at zero coefficients.
    """

    event_count: int
    reference_information: Floats

    def maximize(self, objective: Objective, iterate: Iterate, tolerance: float) -> Iterate:
        """Take Newton steps on `objective` from `iterate` until the decrement is below `tolerance`.

        Also stops at separation, a failed line search or `MAX_ITERATIONS`, so the caller must check for convergence.
        """
        previous_decrement = math.inf
        for _ in range(MAX_ITERATIONS):
            if iterate.is_converged(tolerance) or math.isnan(iterate.decrement) or self.is_separated(iterate):
                break
            step_size = self._choose_step_size(iterate.decrement, previous_decrement)
            evaluation = self._search_line(objective, iterate, step_size)
            if evaluation is None:
                break
            previous_decrement = iterate.decrement
            iterate = Iterate.from_evaluation(evaluation)
        return iterate

    def compute_squared_step_length(self, iterate: Iterate) -> float:
        """Return the squared length of the step from `iterate`, in the metric `reference_information`."""
        return float(iterate.step @ self.reference_information @ iterate.step)

    def is_separated(self, iterate: Iterate) -> bool:
        """Return whether `iterate` shows that the objective approaches its supremum at infinite coefficients."""
        if not iterate.is_converged(MAX_SEPARATION_DECREMENT):
            return False
        if iterate.is_singular or np.vdot(iterate.covariance, self.reference_information) > MAX_VARIANCE_INFLATION:
            return True
        threshold = MIN_SEPARATION_SQUARED_STEP + MIN_SEPARATION_STEP_PER_DECREMENT * iterate.decrement
        return self.compute_squared_step_length(iterate) > threshold

    def _choose_step_size(self, decrement: float, previous_decrement: float) -> float:
        ratio = decrement / previous_decrement
        if previous_decrement < 1 and MIN_TAIL_DECREMENT_RATIO < ratio < MAX_TAIL_DECREMENT_RATIO:
            return TAIL_STEP_SIZE
        return min(1.0, MAX_LOG_RATE_CHANGE * self.event_count / decrement)

    def _search_line(self, objective: Objective, iterate: Iterate, step_size: float) -> Evaluation | None:
        """Shrink `step_size` until the step from `iterate` gains enough. Return None if it never does."""
        start = iterate.evaluation
        rounding_error = RELATIVE_LOGLIK_ROUNDING_ERROR * (abs(start.loglik) + self.event_count)
        for _ in range(MAX_LINE_SEARCH_TRIALS):
            trial = objective(start.coefficients + step_size * iterate.step)
            gain = trial.loglik - start.loglik if trial.is_finite else -math.inf
            predicted_gain = step_size * iterate.decrement
            if gain >= MIN_GAIN_FRACTION * predicted_gain - rounding_error:
                return trial
            parabola_vertex = predicted_gain / (2 * (predicted_gain - gain))
            step_size *= min(0.5, max(0.1, parabola_vertex))
        return None


@kernel
def _invert_in_place(matrix: Floats, diagonal: Floats) -> float:
    """Invert the symmetric (n, n) `matrix` with the sweep operator, and return the smallest relative pivot.

    A vanishing pivot, which LAPACK would reject, is raised to `MIN_RELATIVE_PIVOT` times its diagonal entry.
    `diagonal` is scratch space with shape (n,).
    """
    size = len(matrix)
    min_relative_pivot = 1.0
    for index in range(size):
        diagonal[index] = max(matrix[index, index], 1e-250)
    for index in range(size):
        min_relative_pivot = min(min_relative_pivot, matrix[index, index] / diagonal[index])
        pivot = max(matrix[index, index], MIN_RELATIVE_PIVOT * diagonal[index])
        matrix[index, index] = 1.0
        for column in range(size):
            matrix[index, column] /= pivot
        for row in range(size):
            if row != index:
                factor = matrix[row, index]
                matrix[row, index] = 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[index, column]
    return min_relative_pivot
