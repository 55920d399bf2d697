"""Events, covariate tables, durations and sets of time intervals."""
