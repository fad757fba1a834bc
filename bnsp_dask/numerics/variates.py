"""Random variates that numba lacks, or gets wrong at the extremes that shrinkage priors reach."""

import math

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.numerics.jit import jit
from bnsp_dask.numerics.linalg import back_substitute, factorise_tiny


@jit
def gamma(rng: np.random.Generator, shape: float, rate: float) -> float:
    """A gamma variate with mean shape / rate."""
    return rng.standard_gamma(shape) / rate


@jit
def reciprocal_inverse_gaussian(
    normal: float, uniform: float, inverse_mean: float, shape: float
) -> float:
    """One over an inverse Gaussian variate, from a standard normal and a uniform number.

    This is Michael, Schucany and Haas (1976) with nothing subtracted, so it holds at any mean,
    infinity included.
    """
    half = normal * normal / (2 * shape)
    larger = inverse_mean + half + math.sqrt(half * (half + 2 * inverse_mean))
    keep = uniform * (larger + inverse_mean) <= larger
    return larger if keep else inverse_mean * inverse_mean / larger


@jit
def draw_wishart(rng: np.random.Generator, dof: float, rate: Floats, out: Floats) -> None:
    """A Wishart matrix with mean `dof * inverse(rate)`, after Bartlett. Destroys `rate`."""
    size = len(rate)
    factorise_tiny(rate)
    roots = np.zeros((size, size))
    for row in range(size):
        roots[row, row] = math.sqrt(gamma(rng, (dof - row) / 2, 0.5))
        for column in range(row + 1, size):
            roots[row, column] = rng.standard_normal()
        back_substitute(rate, roots[row])
    for row in range(size):
        for column in range(size):
            out[row, column] = 0.0
            for index in range(size):
                out[row, column] += roots[index, row] * roots[index, column]


@jit
def normal_above(rng: np.random.Generator, bound: float) -> float:
    """A standard normal above `bound`; in the tail, by Robert's (1995) exponential envelope."""
    rate = (bound + math.sqrt(bound * bound + 4)) / 2
    drawn, rejected = 0.0, True
    while rejected:  # a bound of NaN rejects nothing, so the loop ends
        if bound < 0:
            drawn = rng.standard_normal()
            rejected = drawn <= bound
        else:
            drawn = bound + rng.standard_exponential() / rate
            rejected = (drawn - rate) ** 2 / 2 > rng.standard_exponential()
    return drawn


@jit
def with_log_odds(rng: np.random.Generator, log_odds: float) -> bool:
    """A Bernoulli variate: True with these log odds."""
    return rng.random() * (1 + math.exp(-log_odds)) < 1


@jit
def normal_between(rng: np.random.Generator, low: float, high: float) -> float:
    """A standard normal between two bounds, either of which may be infinite."""
    sign = 1.0
    if abs(low) > abs(high):
        low, high, sign = -high, -low, -1.0
    nearest = max(low, 0.0)
    if high * high - nearest * nearest < 2:  # so narrow that a uniform envelope is close
        while True:
            drawn = rng.uniform(low, high)
            if drawn * drawn - nearest * nearest <= 2 * rng.standard_exponential():
                return sign * drawn
    drawn = normal_above(rng, low)
    while drawn > high:
        drawn = normal_above(rng, low)
    return sign * drawn


@jit
def normal_log_evidence(info: float, score: float, variance: float) -> float:
    """The log Bayes factor of Normal(0, variance) over zero, for score x - info x^2 / 2."""
    return (score * score / (info + 1 / variance) - math.log1p(info * variance)) / 2


@jit
def spike_or_slab(
    rng: np.random.Generator, info: float, score: float, variance: float, log_odds: float
) -> float:
    """Draw an effect that is normal with these prior log odds, and else zero.

    Its log likelihood is score x - info x^2 / 2.
    """
    precision, log_uniform = info + 1 / variance, -rng.standard_exponential()
    if log_uniform > log_odds + score * score / precision / 2:
        return 0.0  # as most do, and a bound on the odds shows it without a logarithm
    log_odds += normal_log_evidence(info, score, variance)
    if log_uniform >= -np.logaddexp(0.0, -log_odds):
        return 0.0
    return score / precision + rng.standard_normal() / math.sqrt(precision)
