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
    residualised,
    reweighted,
    subject_weights,
    z_scores,
)
from bnsp_dask.voxelwise.sums import Regressors

_PROBES = 16  # random covariates, whose pooled maps show the spread of a null one
_LEVEL = 0.1
_MOST_OF_DOF = 0.5
_RIVAL = 0.5  # a correlation


class Screened(NamedTuple):
    weights: Floats  # (subject)
    held_fixed: Integers  # terms
    unresolved: Integers  # (pair, 2): terms of which one or the other matters
    no_room: Integers  # terms that matter, but would use up the degrees of freedom


class _Maps(NamedTuple):
    """Every column's evidence at every voxel, given some terms."""

    smoother: sparse.csr_array
    cross: Floats  # (voxel, column)
    gram: Floats
    left: Floats  # (voxel): the share of its variance
    dof: Floats

    def is_open(self, own: slice) -> bool:
        return bool(np.linalg.eigvalsh(self.gram[own, own])[0] > 1e-6)

    def given(self, own: slice) -> "_Maps":
        of_values, of_columns = self._projected(own), self.gram[:, own] @ self._root(own)
        return self._replace(
            cross=self.cross - of_values @ of_columns.T.astype(np.float32),
            gram=self.gram - of_columns @ of_columns.T,
            left=np.maximum(self.left - np.square(of_values).sum(axis=1), 1e-6),
            dof=np.maximum(self.dof - of_values.shape[1], 0),
        )

    def pooled_squares(self, own: slice) -> Floats:
        z = z_scores((self._projected(own) / np.sqrt(self.left)[:, None])[:, None], self.dof)
        return np.square(self.smoother @ z[:, 0]).sum(axis=1)

    def null_spread(self) -> float:
        probes = (slice(at, at + 1) for at in range(len(self.gram) - _PROBES, len(self.gram)))
        return float(
            np.mean([self.pooled_squares(own).mean() for own in probes if self.is_open(own)])
        )

    def strength(self, own: slice, spread: float) -> float:
        """The sum of the statistics that Benjamini-Hochberg selects, taking them as chi-squared."""
        if not self.is_open(own):
            return 0.0
        squares, width = self.pooled_squares(own) / spread, own.stop - own.start
        largest = -np.sort(-squares[squares > special.chdtri(width, _LEVEL)])
        ranks = np.arange(1, len(largest) + 1)
        passing = ranks[special.chdtrc(width, largest) <= _LEVEL * ranks / len(squares)]
        return float(largest[: passing.max(initial=0)].sum())

    def closeness(self, own: slice, other: slice) -> float:
        return float(
            np.linalg.norm(self._root(own).T @ self.gram[own, other] @ self._root(other), 2)
        )

    def _root(self, own: slice) -> Floats:
        return np.linalg.inv(np.linalg.cholesky(self.gram[own, own])).T

    def _projected(self, own: slice) -> Floats:
        return self.cross[:, own] @ self._root(own).astype(np.float32)


def screen_terms(
    regressors: Regressors,
    read_blocks: ReadBlocks,
    smoother: sparse.csr_array,
    rng: np.random.Generator,
) -> Screened:
    """Forward selection on the pooled maps, so that of two linked terms the better one is taken."""
    weights = subject_weights(read_blocks(), regressors.basis)
    regressors, subjects = reweighted(regressors, weights), len(weights)
    probes = residualised(rng.standard_normal((_PROBES, subjects, 1)), regressors.basis)[..., 0].T
    columns = np.column_stack([regressors.columns, probes])
    cross, dof = correlate(read_blocks(), weights, regressors.basis, columns)
    maps = _Maps(smoother, cross, columns.T @ columns, np.ones(len(cross), np.float32), dof)
    terms = [regressors.of_term(term) for term in range(len(regressors.term_start) - 1)]
    room, widths = _MOST_OF_DOF * (subjects - regressors.nuisance), np.diff(regressors.term_start)
    held: list[int] = []
    unresolved: list[tuple[int, int]] = []
    while True:
        spread = maps.null_spread()
        strengths = np.array([maps.strength(own, spread) for own in terms])
        if not (eligible := strengths * (widths <= room)).any():
            lists = (held, np.reshape(unresolved, (-1, 2)), np.flatnonzero(strengths))
            return Screened(weights, *(np.array(each, int) for each in lists))
        best = int(eligible.argmax())
        # If the best adds nothing to a rival, either could be the real one. Each is then tested
        # with the other held fixed, and neither is credited with what they share.
        rivals = [
            int(term)
            for term in np.flatnonzero(eligible)
            if term != best
            and maps.closeness(terms[best], terms[term]) > _RIVAL
            and not maps.given(terms[term]).strength(terms[best], spread)
        ]
        unresolved += [(best, rival) for rival in rivals]
        for term in (best, *rivals):
            if widths[term] <= room:
                held.append(term)
                if maps.is_open(terms[term]):
                    maps, room = maps.given(terms[term]), room - widths[term]
