"""Which terms matter anywhere. Each term's map is tested with these held fixed.

Left in the noise, a real effect would leak into every term correlated with it, and pooling would
make the leak look significant. Adjusting for all terms would cost too many degrees of freedom.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.voxelwise.evidence import (
    ReadBlocks,
    inverse_noise_levels,
    residualised,
    slices,
    transformed,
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

    def given_all(self, terms: Iterable[slice]) -> "_Maps":
        """Condition on those of some terms that are not given already."""
        maps = self
        for term in terms:
            maps = maps.given(term) if maps.is_estimable(term) else maps
        return maps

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


def correlate(
    blocks: Iterable[Floats],
    weighted: Regressors,
    whiten: Callable[[Floats], Floats] | None,
    columns: Floats,
) -> tuple[Floats, Floats]:
    """Partial correlations on (voxel, column), and each voxel's degrees of freedom.

    The columns are unit vectors, weighted, whitened and orthogonal to the adjustment already.
    """
    columns, basis = np.ascontiguousarray(columns, np.float32), weighted.basis
    white_basis = np.linalg.qr(whiten(basis)).Q if whiten else basis
    correlations, dof = [], []
    for values, present in slices(blocks):
        residuals = unit_residuals(values, present, weighted.inverse_noise, basis)
        if whiten:
            residuals = whiten(residuals)
            residuals -= white_basis @ (white_basis.T @ residuals)
            residuals /= np.maximum(np.linalg.norm(residuals, axis=0), 1e-12)
        cross, gaps = residuals.T.astype(np.float32, copy=False) @ columns, ~present.all(axis=0)
        if gaps.any() and not whiten:
            cross[gaps] /= np.sqrt(np.maximum(present[:, gaps].T @ columns**2, 1e-12))
        correlations.append(cross)
        dof.append(np.maximum(present.sum(axis=0) - basis.shape[1], 0))
    return np.concatenate(correlations), np.concatenate(dof).astype(np.float32)


def _first_maps(
    weighted: Regressors,
    read_blocks: ReadBlocks,
    smoother: sparse.csr_array,
    rng: np.random.Generator,
    ratios: Floats | None,
) -> _Maps:
    """Find the terms' and the probes' evidence, with dependent scans whitened alike everywhere."""
    nesting, inverse_noise, white, whiten = weighted.nesting, weighted.inverse_noise, weighted, None
    if ratios is not None:
        typical = np.median(ratios, axis=1)
        whiten = partial(nesting.whiten, inverse_noise=inverse_noise, ratios=typical)
        white = transformed(weighted, whiten)
    probes = residualised(rng.standard_normal((_PROBES, len(inverse_noise), 1)), white.basis)
    columns = np.column_stack([white.columns, probes[..., 0].T])
    cross, dof = correlate(read_blocks(), weighted, whiten, columns)
    return _Maps(smoother, cross, columns.T @ columns, np.ones(len(cross), np.float32), dof)


def screen_terms(
    regressors: Regressors,
    read_blocks: ReadBlocks,
    smoother: sparse.csr_array,
    rng: np.random.Generator,
    ratios: Floats | None = None,
    scan_weights: Floats | None = None,
) -> Screened:
    """Choose the terms to hold fixed, by forward selection on the pooled maps.

    Of two linked terms the better one is taken, or both if neither adds to the other. An
    interaction is judged given its parents, and brings them with it.
    `scan_weights` stand in for the noise levels' inverses where the voxels are too few to tell.
    """
    otherwise = regressors.inverse_noise if scan_weights is None else scan_weights
    inverse_noise = inverse_noise_levels(read_blocks(), regressors.basis, otherwise)
    weighted = transformed(regressors, lambda columns: columns * inverse_noise[:, None])
    weighted = weighted._replace(inverse_noise=inverse_noise)
    terms = [regressors.of_term(term) for term in range(len(regressors.term_start) - 1)]
    parents = [regressors.parents_of(term) for term in range(len(terms))]
    maps = _first_maps(weighted, read_blocks, smoother, rng, ratios)
    held: list[int] = []
    costs, spare_dof = _costs(regressors)
    unresolved: list[tuple[int, int]] = []

    def strength(term: int, *others: int) -> float:
        given = maps.given_all(terms[each] for each in (*parents[term], *others))
        return given.strength(terms[term], variance)

    def cost(term: int) -> float:
        return float(costs[[each for each in (*parents[term], term) if each not in held]].sum())

    while True:
        variance = maps.null_variance()
        strengths = np.array([0.0 if n in held else strength(n) for n in range(len(terms))])
        affordable = [cost(term) <= spare_dof for term in range(len(terms))]
        if not (eligible := np.where(affordable, strengths, 0)).any():
            lists = (held, np.reshape(unresolved, (-1, 2)), np.flatnonzero(strengths))
            return Screened(inverse_noise, *(np.array(each, int) for each in lists))
        best = int(eligible.argmax())
        # If the best adds nothing to a rival, either could be the real one. Each is then tested
        # with the other held fixed, and neither is credited with what they share.
        rivals = [
            term
            for term in np.flatnonzero(eligible).tolist()
            if term not in (best, *parents[best])
            and best not in parents[term]
            and maps.canonical_correlation(terms[best], terms[term]) > _RIVAL
            and not strength(best, term)
        ]
        unresolved += [(best, rival) for rival in rivals]
        for term in (best, *rivals):
            if cost(term) <= spare_dof:
                spare_dof -= cost(term)
                added = [each for each in (*parents[term], term) if each not in held]
                held, maps = held + added, maps.given_all(terms[each] for each in added)


def _costs(regressors: Regressors) -> tuple[Floats, float]:
    """Give the degrees of freedom between families that each term uses, and those to spare."""
    between = 1 - regressors.share_within("family")
    costs = np.add.reduceat(between[regressors.nuisance :], regressors.term_start[:-1])
    room = regressors.nesting.families - between[: regressors.nuisance].sum()
    return costs.round(6), round(_MOST_OF_DOF * room, 6)
