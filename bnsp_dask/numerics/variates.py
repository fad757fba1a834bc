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
