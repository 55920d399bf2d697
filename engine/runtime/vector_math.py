"""Polynomial approximations of exp and log1p. Unlike calls of the math library, they vectorise."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from remwatch.engine.runtime.jit import ordered_subroutine

_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_MAX_EXP_ARGUMENT = 700.0
# Adding this constant leaves the rounded, biased exponent in the lowest bits of the sum.
_ROUNDING_SHIFT = 1.5 * 2.0**_MANTISSA_BITS + _EXPONENT_BIAS
_SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


def _get_power_coefficients(series: Chebyshev) -> tuple[np.float64, ...]:
    return tuple(series.convert(kind=Polynomial).coef.astype(np.float64))


_EXP2_COEFFICIENTS = _get_power_coefficients(Chebyshev.interpolate(np.exp2, 9, (-0.5, 0.5)))
# 2 atanh(s) / s, as a polynomial in s^2
_ATANH_COEFFICIENTS = _get_power_coefficients(
    Chebyshev.interpolate(lambda square: 2 * np.arctanh(square**0.5) / square**0.5, 5, (0, 0.0295))
)


@ordered_subroutine
def exp(x: float) -> float:
    """Return e^`x` to a relative error of 1e-13. `x` is clipped at -700, and gives infinity from 700 on."""
    exponent = max(x, -_MAX_EXP_ARGUMENT) * (1 / math.log(2))
    shifted = exponent + _ROUNDING_SHIFT
    r = exponent - (shifted - _ROUNDING_SHIFT)  # the remainder, in [-0.5, 0.5]
    r2 = r * r
    c = _EXP2_COEFFICIENTS
    tail = c[6] + c[7] * r + r2 * (c[8] + c[9] * r)
    series = c[0] + c[1] * r + r2 * (c[2] + c[3] * r + r2 * (c[4] + c[5] * r + r2 * tail))
    power_of_two = np.int64(np.float64(shifted).view(np.int64) << _MANTISSA_BITS).view(np.float64)
    return float(series * power_of_two) if x < _MAX_EXP_ARGUMENT else math.inf


@ordered_subroutine
def log1p(x: float) -> float:
    """Return log(1 + `x`) to an absolute error of 1e-13, or NaN unless `x` > -1."""
    bits = np.float64(1.0 + x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)  # in [sqrt(1/2), sqrt(2))
    s = (mantissa - 1.0) / (mantissa + 1.0)  # log(mantissa) = 2 atanh(s)
    s2 = s * s
    c = _ATANH_COEFFICIENTS
    series = c[0] + c[1] * s2 + s2 * s2 * (c[2] + c[3] * s2 + s2 * s2 * (c[4] + c[5] * s2))
    return float(np.int32(exponent) * math.log(2) + s * series) if x > -1.0 else math.nan
