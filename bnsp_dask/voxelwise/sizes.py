"""How large a term's effects are, where it has any: a mixture whose shares are learned.

In standard errors, each component is a shell of some radius, or a blurred one. All that is
needed of it is a function of the evidence's length |z|, which is tabulated.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, ive, logsumexp

from bnsp_dask.arrays import Floats

# A smaller effect is too like none, and would only claim null voxels for itself.
_LEAST_RADIUS, _GROWTH = 2.5, 1.1
_POINTS = 1024


class Sizes(NamedTuple):
    lengths: Floats  # the table's values of |z|
    log_factors: Floats  # (component, length): the Bayes factor against no effect
    mean_squares: Floats  # (component): of the effect in each column, which is its g
    shares: Floats

    @classmethod
    def covering(cls, longest: float, width: int, g: float | None) -> "Sizes":
        """Make even shares of sizes up to the longest |z|. With `g`, Zellner's is the only one."""
        longest = max(longest, 8.0) + width**0.5
        count = int(np.log(longest / _LEAST_RADIUS) / np.log(_GROWTH)) + 2
        radii = _LEAST_RADIUS * _GROWTH ** np.arange(count)[:, None]
        # Large effects are seldom all of one size.
        variances = np.maximum((radii / 5) ** 2 - 0.6, 0)
        if g is not None:
            radii, variances = np.zeros((1, 1)), np.full((1, 1), g)
        lengths = longest * ((np.arange(_POINTS) + 0.5) / (_POINTS - 1)) ** 1.5
        kept = 1 / (1 + variances)
        log_factors = width / 2 * np.log(kept) + (lengths**2 * (1 - kept) - radii**2 * kept) / 2
        log_factors += log_mean_exp_cosine(radii * kept * lengths, width)
        return cls(
            lengths,
            log_factors,
            (radii**2 / width + variances)[:, 0],
            np.full(len(radii), 1 / len(radii)),
        )

    @property
    def log_mixture(self) -> Floats:
        return logsumexp(self.log_factors + np.log(self.shares)[:, None], axis=0)

    def log_bayes_factor(self, z: Floats) -> Floats:
        """Interpolate at each |z|, in the part that is left beside z² / 2."""
        return z**2 / 2 + np.interp(z, self.lengths, self.log_mixture - self.lengths**2 / 2)

    def improved(self, z: Floats, included: Floats) -> "Sizes":
        """Take a step of EM, where `included` counts each voxel's effect. The prior counts one."""
        by_length = np.bincount(np.searchsorted(self.lengths, z), included, _POINTS)
        counts = np.exp(self.log_factors - self.log_mixture) @ by_length * self.shares
        counts += 1 / len(counts)
        return self._replace(shares=counts / counts.sum())

    def shrinkage(self, z: Floats) -> Floats:
        """Give the posterior mean over the estimate, by Tweedie's formula, but at most one."""
        factors = np.gradient(self.log_mixture, self.lengths, edge_order=2) / self.lengths
        return np.interp(z, self.lengths[8:], factors[8:]).clip(max=1)  # differences fail at zero


def log_mean_exp_cosine(lengths: Floats, width: int) -> Floats:
    """Give log E exp(length * cosine), over the directions of some columns: log cosh, for one."""
    lengths, order = np.maximum(lengths, 1e-3), width / 2 - 1
    scaled = np.log(np.maximum(ive(order, lengths), 1e-300)) + lengths
    return np.maximum(scaled + gammaln(order + 1) - order * np.log(lengths / 2), 0)
