"""Learning a term's prior at each voxel, from the voxel's contexts c at several scales.

    odds of an effect in the direction u = exp(a + sum b |c| + pull . u),    pull = sum d c

For one column, u is up or down. The numbers a, b and d, and the sizes of effects, maximise the
penalised likelihood of the whole map. Without neighbours, all voxels have the same prior.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import expit, logit, roots_jacobi

from bnsp_dask.arrays import Floats
from bnsp_dask.voxelwise.neighbours import NoisePattern
from bnsp_dask.voxelwise.sizes import Sizes

_LONGEST = 8.0  # a context is cut to this
_BASE_MEAN, _BASE_SD, _SLOPE_SD = -4.0, 3.0, 2.0  # the numbers' own normal priors
# In learning, each voxel's log Bayes factor is lowered by this, and by this times the share of the
# noise that is one pattern. By chance, that pattern can pass for a weak effect over the whole map.
_HANDICAP, _HANDICAP_FOR_SHARED = 0.6, 3.0
# An effect against its neighbours' direction keeps this share of the voxel's odds, or of the mean.
_AGAINST = 0.25
_ROUNDS, _STEPS, _SIZE_STEPS = 3, 25, 8
_ORDINARY, _MOST_ORDINARY = 2.5, 8192  # of a z or a context; such voxels are sampled


class Prior(NamedTuple):
    """A term's prior at each voxel, and the sizes of its effects."""

    base: Floats  # a + sum b |c|
    pull: Floats  # (voxel, column)
    sizes: Sizes

    @property
    def log_odds(self) -> Floats:
        """Of an effect in any direction."""
        return self.base + _any_direction(np.linalg.norm(self.pull, axis=1), self.pull.shape[1])[0]

    def log_odds_toward(self, along: Floats) -> Floats:
        """Give the log odds of an effect in a direction u, from pull . u."""
        anyhow = np.minimum(log_odds := self.log_odds, logit(expit(log_odds).mean()))
        return np.maximum(self.base + along, anyhow + np.log(_AGAINST))

    def log_posterior_odds(self, z: Floats) -> Floats:
        """Combine the prior with evidence on (voxel, column), as if no other term were in doubt."""
        lengths = np.linalg.norm(z, axis=1)
        along = (self.pull * z).sum(axis=1) / np.maximum(lengths, 1e-20)
        return self.log_odds_toward(along) + self.sizes.log_bayes_factor(lengths)


@functools.cache
def cosines(width: int) -> tuple[Floats, Floats]:
    """Give a quadrature of the cosine between a fixed direction and a random one."""
    if width == 1:
        return np.array([-1.0, 1.0]), np.full(2, 0.5)
    nodes, weights = roots_jacobi(12, (width - 3) / 2, (width - 3) / 2)
    return nodes, weights / weights.sum()


def learn_prior(z: Floats, contexts: Floats, noise: NoisePattern, g: float | None) -> Prior:
    """Learn from evidence on (voxel, column), and contexts on (scale, voxel, column).

    The map counts only as much as its independent voxels, so that smooth noise is not overfitted.
    """
    lengths, norms = np.linalg.norm(z, axis=1), np.linalg.norm(contexts, axis=2)
    contexts = contexts * (_LONGEST / np.maximum(norms, _LONGEST))[..., None]
    features = np.vstack([np.ones(len(z)), np.minimum(norms, _LONGEST)])
    ordinary = (np.vstack([lengths, norms]) < _ORDINARY + (z.shape[1] - 1) ** 0.5).all(axis=0)
    stride = 1 + ordinary.sum() // _MOST_ORDINARY
    kept = ~ordinary | (np.cumsum(ordinary) % stride == 0)
    sample = _Sample(
        weights=np.where(ordinary, stride, 1)[kept] * noise.independent / len(z),
        features=features[:, kept],
        contexts=contexts[:, kept].astype(float),
        directions=z[kept] / np.maximum(lengths[kept], 1e-20)[:, None],
    )
    sizes, lengths = Sizes.covering(float(lengths.max()), z.shape[1], g), lengths[kept]
    handicap = _HANDICAP + _HANDICAP_FOR_SHARED * noise.shared
    # The term is taken to matter somewhere, so that among a few features none is unlikely.
    base_mean = max(_BASE_MEAN, 2 - np.log(len(z)))
    centre = numbers = np.append(base_mean, np.zeros(2 * len(contexts)))
    for _ in range(_ROUNDS):
        given = (centre, sizes.log_bayes_factor(lengths) - handicap)
        numbers = optimize.minimize(
            sample.loss, numbers, given, "L-BFGS-B", jac=True, options={"maxiter": _STEPS}
        ).x
        toward = sample.odds(numbers)[2] - handicap
        for _ in range(_SIZE_STEPS):
            included = expit(toward + sizes.log_bayes_factor(lengths))
            sizes = sizes.improved(lengths, included * sample.weights)
    pull = np.tensordot(numbers[len(features) :], contexts, 1)
    return Prior(numbers[: len(features)] @ features, pull, sizes)


class _Sample(NamedTuple):
    """The voxels that the prior is learned on."""

    weights: Floats
    features: Floats  # (1 + scale, voxel): one, and each |c|
    contexts: Floats
    directions: Floats  # (voxel, column): of the evidence

    def odds(self, numbers: Floats) -> tuple[Floats, Floats, Floats]:
        """Give the base, the pull, and the log odds of an effect in the evidence's direction."""
        base = numbers[: len(self.features)] @ self.features
        pull = np.tensordot(numbers[len(self.features) :], self.contexts, 1)
        return base, pull, base + (pull * self.directions).sum(axis=1)

    def loss(self, numbers: Floats, centre: Floats, evidence: Floats) -> tuple[float, Floats]:
        """Give minus the log posterior of the numbers, and its gradient."""
        base, pull, toward = self.odds(numbers)
        strength = np.sqrt(np.square(pull).sum(axis=1) + 1e-12)
        anywhere, mean_cosine = _any_direction(strength, pull.shape[1])
        value = self.weights @ (
            np.logaddexp(0, base + anywhere) - np.logaddexp(0, toward + evidence)
        )
        before = self.weights * expit(base + anywhere)
        after = self.weights * expit(toward + evidence)
        of_pull = (before * mean_cosine / strength)[:, None] * pull
        of_pull -= after[:, None] * self.directions
        slopes = np.append(self.features @ (before - after), np.tensordot(self.contexts, of_pull))
        pull_back = (numbers - centre) / np.append(
            _BASE_SD, np.full(len(numbers) - 1, _SLOPE_SD)
        ) ** 2
        return value + pull_back @ (numbers - centre) / 2, slopes + pull_back


def _any_direction(strength: Floats, width: int) -> tuple[Floats, Floats]:
    """Give the log of the mean of exp(pull . u) over directions, and its slope in |pull|."""
    nodes, weights = cosines(width)
    terms = np.exp((nodes - nodes[-1])[:, None] * strength)
    total = weights @ terms
    return nodes[-1] * strength + np.log(total), (weights * nodes) @ terms / total
