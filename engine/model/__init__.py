"""What is estimated: effects, terms, formulas and model specifications. It does not import numba."""
