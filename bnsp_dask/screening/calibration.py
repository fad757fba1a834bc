"""From a variant's largest correlation to its p-value for anywhere in the brain.

A null variant is a few alleles that fall on the rows at random or, if common, two coin flips a row.
Too few of those reach a small p-value, so each is drawn tilted towards one voxel v, and weighed
back (Naiman and Priebe 2001):

    P(largest > c) = sum over v of  E_tilted[ share_v / tilt_v * (largest > c) ]

`tilt_v` is its density over the null's. The shares, exp(z_v² / 2) over their sum, add up to one.
This holds for any smoothness of the images, and for any number of subjects.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import Polynomial
from scipy import special

from bnsp_dask.arrays import Floats, Integers

COMMON = 0  # in place of an allele count: a frequency of one half
_DEEPEST = 1e-12  # the p-value that the tilts reach
_LEVELS = 24  # of tilt, in each direction
_LEAST_BEYOND = 25  # null variants' worth, for a tail probability to be fitted


def count_null(variants: int) -> int:
    """Choose how many null variants to draw of each kind: a small share of the work."""
    return int(np.clip(variants // 32, 2048, 16384))


def allele_counts(rows: int, fewest: float) -> list[int]:
    """Choose the kinds of null variant: the rarest that is tested, one less rare, and common."""
    return [round(count) for count in (fewest, 4 * fewest) if count < rows] + [COMMON]


def half_squares(correlations: Floats, dof: int) -> Floats:
    """Give z² / 2, by the likelihood ratio."""
    return -dof / 2 * np.log1p(-np.minimum(np.square(correlations), 1 - 1e-6))


def log_single_p(correlations: Floats, dof: int) -> Floats:
    """Give the log of a correlation's two-sided p-value at one voxel, under Gaussian noise."""
    left = np.clip(1 - np.square(correlations, dtype=float), 1e-12, 1)
    return np.log(np.maximum(special.betainc((dof - 1) / 2, 0.5, left), 1e-305))


def unevenness(unit: Floats) -> Floats:
    """Give one over the number of rows that each of some unit vectors rests on."""
    squares = np.square(unit)
    return np.einsum("vr,vr->v", squares, squares)


def draw_tilted(
    voxel: Floats, alleles: int, dof: int, voxels: int, rng: np.random.Generator
) -> tuple[Integers, float]:
    """Draw a null variant's counts, tilted towards a voxel's unit vector, and give its log tilt."""
    variance = 0.5 if alleles == COMMON else alleles / len(voxel)
    most = -special.stdtrit(dof - 1, _DEEPEST / voxels / 2) / np.sqrt(variance)
    levels, chosen = np.linspace(-most, most, 2 * _LEVELS + 1), rng.integers(2 * _LEVELS + 1)
    logs = np.outer(levels.astype(np.float32), voxel)
    if alleles == COMMON:
        counts = rng.binomial(2, special.expit(logs[chosen]))
        log_means = 2 * np.log((1 + np.exp(logs.clip(max=80))) / 2).sum(axis=1, dtype=float)
    else:
        odds = np.exp(logs - (highest := logs.max(axis=1))[:, None])
        counts = rng.multinomial(alleles, special.softmax(logs[chosen].astype(float)))
        log_means = alleles * (highest + np.log(odds.mean(axis=1, dtype=float)))
    tilts = levels * (counts @ voxel) - log_means
    return counts, float(np.logaddexp.reduce(tilts) - np.log(len(levels)))


class Curve(NamedTuple):
    """For one allele count, the number M of independent voxels that gives the same p-value.

    p = 1 - (1 - p at one voxel)^M. M rises slowly with the correlation. A cubic smooths its log.
    """

    unevenness: float
    log_tests: Polynomial  # in the root of -log(p at one voxel), within its domain

    @classmethod
    def fit(cls, largest: Floats, log_weights: Floats, uneven: Floats, dof: int) -> Self:
        order = np.argsort(-largest, kind="stable")
        weights = special.softmax(log_weights)[order]
        tail, log_single = np.cumsum(weights) - weights / 2, log_single_p(largest[order], dof)
        worth = np.cumsum(weights) ** 2 / np.maximum(np.cumsum(weights**2), 1e-300)
        # The very largest have too few beyond them. So has, by its weights, a rare variant's limit.
        used = (worth >= min(_LEAST_BEYOND, worth.max() / 2)) & (tail < 0.99) & (log_single < -1e-3)
        tests = np.log1p(-tail[used]) / np.log1p(-np.exp(log_single[used]))
        depth = np.sqrt(-log_single[used])
        degree = min(3, len(np.unique(depth.round(2))) - 1)
        smooth = Polynomial.fit(depth, np.log(tests), degree, [depth.min() - 1e-6, depth.max()])
        return cls(float(weights @ uneven[order]), smooth)

    def at(self, log_single: Floats) -> Floats:
        return self.log_tests(np.sqrt(-log_single).clip(*self.log_tests.domain))


def pvalues(curves: list[Curve], largest: Floats, uneven: Floats, dof: int) -> Floats:
    """Give variants' p-values, each from the curves on either side of its unevenness."""
    curves, log_single = sorted(curves, key=lambda x: x.unevenness), log_single_p(largest, dof)
    knots = [curve.unevenness for curve in curves]
    parts = (np.interp(uneven, knots, own) for own in np.eye(len(curves)))
    tests = np.exp(sum(part * x.at(log_single) for part, x in zip(parts, curves, strict=True)))
    return -np.expm1(tests * np.log1p(-np.minimum(np.exp(log_single), 1 - 1e-16)))


def effective_tests(curves: list[Curve], pvalue: float) -> float:
    """Count the independent voxels that the brain is worth, at a common variant's p-value."""
    curve = min(curves, key=lambda x: x.unevenness)
    log_tests: Floats = np.zeros(1)
    for _ in range(20):
        log_tests = curve.at(np.minimum(np.log(pvalue) - log_tests, 0))
    return float(np.exp(log_tests[0]))
