"""Likelihoods, their maximization, Bayes factor tests and window estimates."""
