"""The cluster-robust (sandwich) covariance of the estimates (Lin and Wei 1989)."""

import numpy as np

from remwatch.engine.inference.fit_status import FitStatus, NoEstimateError
from remwatch.engine.inference.likelihood import Likelihood
from remwatch.engine.inference.residuals import (
    compute_event_residuals,
    compute_expected_by_actor,
    get_centered_observations,
    sum_by_group,
)
from remwatch.engine.model.opcodes import SENDER
from remwatch.engine.runtime.arrays import Floats

# If the robust variance in some direction is below this multiple of the model's, the clusters do not identify it.
MIN_VARIANCE_RATIO = 1e-7


def compute_clustered_covariance(likelihood: Likelihood, coefficients: Floats, model_covariance: Floats) -> Floats:
    """Return the covariance of all effects, clustered by `Model.cluster`, with shape (effects, effects).

    For the terms it is V U'U V g / (g - 1), where V is `model_covariance` and the rows of U are the summed score
    residuals of the g clusters at the estimates `coefficients`.

    Raises:
        NoEstimateError: There are too few clusters for a covariance of full rank.
    """
    model = likelihood.timeline.model
    scores, cluster_count = _sum_scores_by_cluster(likelihood, coefficients)
    term_scores = scores[:, 1:]
    influence = term_scores @ model_covariance
    variance_ratios = np.abs(np.linalg.eigvals(influence.T @ term_scores))
    if cluster_count <= len(model.effects) or np.any(variance_ratios < MIN_VARIANCE_RATIO):
        raise NoEstimateError(FitStatus.TOO_FEW_CLUSTERS, str(cluster_count))
    if model.has_baseline:
        term_means = likelihood.centering_offsets[0, : len(coefficients)]
        baseline_influence = scores[:, 0] / likelihood.event_count - influence @ term_means
        influence = np.column_stack([baseline_influence, influence])
    return np.asarray(influence.T @ influence * cluster_count / (cluster_count - 1))


def _sum_scores_by_cluster(likelihood: Likelihood, coefficients: Floats) -> tuple[Floats, int]:
    """Return the summed residuals, shape (clusters, 1 + terms), and the number of clusters that have events."""
    events = likelihood.timeline.events.take(likelihood.event_indices)
    if likelihood.timeline.model.cluster == "sender":
        senders = events["actors"][:, SENDER]
        expected, recentered = compute_expected_by_actor(likelihood, coefficients, SENDER)
        observed = sum_by_group(senders, get_centered_observations(recentered), len(expected))
        return observed - expected, len(np.unique(senders))
    messages, message_indices = np.unique(events["message"], return_inverse=True)
    residuals = compute_event_residuals(likelihood, coefficients)
    return sum_by_group(message_indices, residuals, len(messages)), len(messages)
