"""Which terms matter anywhere. Each term's map is tested with these held fixed.

Left in the noise, a real effect would leak into every term correlated with it, and pooling would
make the leak look significant. Adjusting for all terms would cost too many degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.voxelwise.evidence import (
    ReadBlocks,
    correlate,
    inverse_noise_levels,
    residualised,
    whitened,
    z_scores,
)
from bnsp_dask.voxelwise.sums import Regressors

_PROBES = 16  # random covariates, whose pooled maps show the variance of a null one
_LEVEL = 0.1
_MOST_OF_DOF = 0.5
_RIVAL = 0.5  # a correlation


class Screened(NamedTuple):
    """What screening found, which each term's pooled test needs."""

    inverse_noise: Floats  # (subject): one over its noise level
    held_fixed: Integers  # terms
    unresolved: Integers  # (pair, 2): terms of which one or the other matters
    no_room: Integers  # terms that matter, but would use up the degrees of freedom


class _Maps(NamedTuple):
    """Every column's evidence at every voxel, given some terms."""

    smoother: sparse.csr_array
    cross: Floats  # (voxel, column)
    gram: Floats
    unexplained: Floats  # (voxel): the share of its variance that the given terms leave
    dof: Floats

    def is_estimable(self, term: slice) -> bool:
        return bool(np.linalg.eigvalsh(self.gram[term, term])[0] > 1e-6)

    def given(self, term: slice) -> "_Maps":
        of_values, of_columns = self._projected(term), self.gram[:, term] @ self._root(term)
        return self._replace(
            cross=self.cross - of_values @ of_columns.T.astype(np.float32),
            gram=self.gram - of_columns @ of_columns.T,
            unexplained=np.maximum(self.unexplained - np.square(of_values).sum(axis=1), 1e-6),
            dof=np.maximum(self.dof - of_values.shape[1], 0),
        )

    def pooled_squares(self, term: slice) -> Floats:
        partial = self._projected(term) / np.sqrt(self.unexplained)[:, None]
        return np.square(self.smoother @ z_scores(partial[:, None], self.dof)[:, 0]).sum(axis=1)

    def null_variance(self) -> float:
        probes = (slice(at, at + 1) for at in range(len(self.gram) - _PROBES, len(self.gram)))
        means = [self.pooled_squares(probe).mean() for probe in probes if self.is_estimable(probe)]
        return float(np.mean(means))

    def strength(self, term: slice, variance: float) -> float:
        """The sum of the statistics that Benjamini-Hochberg selects, taking them as chi-squared."""
        if not self.is_estimable(term):
            return 0.0
        squares, width = self.pooled_squares(term) / variance, term.stop - term.start
        largest = -np.sort(-squares[squares > special.chdtri(width, _LEVEL)])
        ranks = np.arange(1, len(largest) + 1)
        passing = ranks[special.chdtrc(width, largest) <= _LEVEL * ranks / len(squares)]
        return float(largest[: passing.max(initial=0)].sum())

    def canonical_correlation(self, term: slice, other: slice) -> float:
        cross = self._root(term).T @ self.gram[term, other] @ self._root(other)
        return float(np.linalg.norm(cross, 2))

    def _root(self, term: slice) -> Floats:
        return np.linalg.inv(np.linalg.cholesky(self.gram[term, term])).T

    def _projected(self, term: slice) -> Floats:
        return self.cross[:, term] @ self._root(term).astype(np.float32)


def screen_terms(
    regressors: Regressors,
    read_blocks: ReadBlocks,
    smoother: sparse.csr_array,
    rng: np.random.Generator,
) -> Screened:
    """Choose the terms to hold fixed, by forward selection on the pooled maps.

    Of two linked terms the better one is taken, or both if neither adds to the other.
    """
    inverse_noise = inverse_noise_levels(read_blocks(), regressors.basis)
    regressors, subjects = whitened(regressors, inverse_noise), len(inverse_noise)
    probes = residualised(rng.standard_normal((_PROBES, subjects, 1)), regressors.basis)[..., 0].T
    columns = np.column_stack([regressors.columns, probes])
    cross, dof = correlate(read_blocks(), inverse_noise, regressors.basis, columns)
    maps = _Maps(smoother, cross, columns.T @ columns, np.ones(len(cross), np.float32), dof)
    terms = [regressors.of_term(term) for term in range(len(regressors.term_start) - 1)]
    spare_dof = _MOST_OF_DOF * (subjects - regressors.nuisance)
    widths = np.diff(regressors.term_start)
    held: list[int] = []
    unresolved: list[tuple[int, int]] = []
    while True:
        variance = maps.null_variance()
        strengths = np.array([maps.strength(each, variance) for each in terms])
        if not (eligible := np.where(widths <= spare_dof, strengths, 0)).any():
            lists = (held, np.reshape(unresolved, (-1, 2)), np.flatnonzero(strengths))
            return Screened(inverse_noise, *(np.array(each, int) for each in lists))
        best = int(eligible.argmax())
        # If the best adds nothing to a rival, either could be the real one. Each is then tested
        # with the other held fixed, and neither is credited with what they share.
        rivals = [
            int(term)
            for term in np.flatnonzero(eligible)
            if term != best
            and maps.canonical_correlation(terms[best], terms[term]) > _RIVAL
            and not maps.given(terms[term]).strength(terms[best], variance)
        ]
        unresolved += [(best, rival) for rival in rivals]
        for term in (best, *rivals):
            if widths[term] <= spare_dof:
                held.append(term)
                if maps.is_estimable(terms[term]):
                    maps, spare_dof = maps.given(terms[term]), spare_dof - widths[term]
