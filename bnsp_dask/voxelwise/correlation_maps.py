"""Every column's correlation with every voxel, from which any terms can be held fixed at once.

Dependent scans are whitened alike everywhere, which `levels` makes up for, and gaps are allowed for
only roughly. That is enough to choose between terms.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.noise import count_present, unit_residuals
from bnsp_dask.voxelwise.evidence import correlations
from bnsp_dask.voxelwise.kernels.maps import MAPS_AT_ONCE
from bnsp_dask.voxelwise.levels import Levels
from bnsp_dask.voxelwise.neighbours import MOST_PROBES
from bnsp_dask.voxelwise.sums import Regressors, slabs
from bnsp_dask.voxelwise.term_model import inverse_root

_SINGULAR, _AT_ONCE = 1e-6, 8192  # an eigenvalue; voxels


class Correlations(NamedTuple):
    """What some voxels give. Each array has voxels last."""

    cross: Floats  # (column, voxel)
    dof: Floats
    level_squares: Floats  # these two are for `Levels`, and empty for independent scans
    level_cross: Floats


class Columns(NamedTuple):
    """The terms' columns, then random ones for null maps, and last the probes.

    The probes measure the noise. Null maps made of them would fit that measure better than the
    terms do, so the two sets are one only where they span all the subjects.
    """

    unit: Floats  # (subject, column): whitened and adjusted, in single precision
    gram: Floats
    basis: Floats  # of the whitened adjustment
    typical: Floats  # the ratios of variance that all voxels are whitened by
    dependent: bool

    @classmethod
    def of(cls, regressors: Regressors, ratios: Floats) -> "Columns":
        weights, subjects = regressors.inverse_noise, len(regressors.matrix)
        typical = np.median(ratios, axis=1)
        whiten = partial(regressors.nesting.whiten, inverse_noise=weights, ratios=typical)
        basis = np.linalg.qr(whiten(regressors.basis)).Q
        count = min(MOST_PROBES, dimensions := subjects - regressors.nuisance)
        rng, terms = np.random.default_rng(0), whiten(regressors.columns)
        parts = [terms - basis @ (basis.T @ terms)]
        for _ in range(1 if count == dimensions else 2):
            drawn = rng.standard_normal((subjects, count))
            parts.append(np.linalg.qr(drawn - basis @ (basis.T @ drawn)).Q)
        unit = np.hstack(parts)
        unit /= np.linalg.norm(unit, axis=0)
        return cls(unit.astype(np.float32), unit.T @ unit, basis, typical, bool(ratios.any()))

    def levels(self, regressors: Regressors) -> Levels | None:
        terms = self.unit[:, : len(regressors.lengths)]
        return Levels(regressors, self.basis, terms.astype(float)) if self.dependent else None

    def correlate(self, regressors: Regressors, values: Floats) -> Correlations:
        """Correlate the columns with values on (subject, voxel), with NaN for missing."""
        weights, levels, parts = regressors.inverse_noise, self.levels(regressors), []
        for slab in slabs(values):
            present = ~np.isnan(slab)
            residuals = unit_residuals(slab, present, weights, regressors.basis)
            dof = np.maximum(count_present(present) - self.basis.shape[1], 0)
            if self.typical.any():
                residuals = regressors.nesting.whiten(residuals, weights, self.typical)
                residuals -= self.basis @ (self.basis.T @ residuals)
                residuals /= np.maximum(np.linalg.norm(residuals, axis=0), 1e-12)
                present[:] = True
            by_level = levels.measure(residuals) if levels else np.zeros((2, 0, len(dof)))
            parts.append((correlations(residuals, present, self.unit).T, dof, *by_level))
        joined = (np.concatenate(x, axis=-1, dtype=np.float32) for x in zip(*parts, strict=True))
        return Correlations(*joined)


class CorrelationMaps(NamedTuple):
    """All the voxels' correlations with the `Columns`."""

    regressors: Regressors
    cross: Floats  # (column, voxel)
    gram: Floats
    dof: Floats  # (voxel)
    levels: Levels | None  # of dependent scans' noise
    held: tuple[int, ...]
    # Of an orthonormal basis of the held terms, the correlations:
    with_values: Floats  # (axis, voxel)
    with_columns: Floats  # (axis, column)

    @classmethod
    def of(
        cls, regressors: Regressors, columns: Columns, parts: Iterable[Correlations], voxels: int
    ) -> "CorrelationMaps":
        whole, done = list[Floats](), 0
        for part in parts:
            whole = whole or [np.empty((*each.shape[:-1], voxels), np.float32) for each in part]
            span = slice(done, done := done + len(part.dof))
            for into, each in zip(whole, part, strict=True):
                into[..., span] = each
        (cross, dof, *by_level), gram = whole, columns.gram
        if levels := columns.levels(regressors):
            levels.squares, levels.cross = by_level
        return cls(regressors, cross, gram, dof, levels, (), cross[:0], gram[:0])

    def given(self, terms: Iterable[int]) -> "CorrelationMaps":
        """Hold these terms fixed, in place of any others."""
        columns = self.regressors.columns_of(held := tuple(terms))
        sizes, axes = np.linalg.eigh(self.gram[np.ix_(columns, columns)])
        root = (axes[:, sizes > _SINGULAR] / np.sqrt(sizes[sizes > _SINGULAR])).T
        return self._replace(
            held=held,
            with_values=root.astype(np.float32) @ self.cross[columns],
            with_columns=root @ self.gram[columns],
        )

    @property
    def inverse_sd(self) -> Floats:
        """What turns the cross product of a unit column into a z-score, at each voxel."""
        unexplained = np.maximum(1 - np.square(self.with_values).sum(axis=0), 1e-6)
        return np.sqrt(np.maximum(self.dof - len(self.with_values), 0) / unexplained)

    def inverse_sd_beside(self, term: int) -> Floats:
        """Give `inverse_sd` for columns like a term's, of the noise that it leaves once fitted."""
        fitted, columns_of = self.given([*self.held, term]), self.regressors.columns_of
        if not self.levels:
            return fitted.inverse_sd
        shares = self.levels.given(columns_of(self.held)).shares[:, columns_of([term])]
        variances = self.levels.given(columns_of(fitted.held)).variances(shares)
        return variances.mean(axis=1) ** -0.5

    def probes(self) -> Floats:
        return self._left(self._random_columns[-MOST_PROBES:]).T

    def random(self, count: int, width: int, rng: np.random.Generator) -> Floats:
        """Make the z-scores of random terms, on (voxel, term, column)."""
        columns = self._random_columns[:MOST_PROBES]
        mixing = rng.standard_normal((count, width, len(columns)))
        mixing = inverse_root(mixing @ self._gram(columns, columns) @ mixing.mT, _SINGULAR) @ mixing
        z = self._left(columns).T @ mixing.reshape(-1, len(columns)).T.astype(np.float32)
        z *= self.inverse_sd[:, None]
        return z.reshape(len(z), count, width)

    def in_batches(
        self, terms: Sequence[int], inverse_sd: Floats | None = None
    ) -> Iterator[tuple[list[int], Floats]]:
        """Give a few terms and their z-scores, on (voxel, term, column), given their parents too.

        A term that those determine is passed over. With `inverse_sd`, all share that one scale.
        """
        alike: dict[tuple[int, tuple[int, ...]], list[int]] = {}
        for term in terms:
            parents = tuple(x for x in self.regressors.parents_of(term) if x not in self.held)
            alike.setdefault((int(self.regressors.widths[term]), parents), []).append(term)
        for (width, parents), members in alike.items():
            maps = self.given(self.held + parents) if parents else self
            scale = maps.inverse_sd if inverse_sd is None else inverse_sd
            held = self.regressors.columns_of(maps.held)
            noise = self.levels.given(held) if self.levels and inverse_sd is None else None
            members = [term for term in members if maps._is_estimable(term)]
            for start in range(0, len(members), at_once := max(MAPS_AT_ONCE // width, 1)):
                batch = members[start : start + at_once]
                root = linalg.block_diag(*map(maps._root, batch)).astype(np.float32)
                z = maps._left(columns := self.regressors.columns_of(batch)).T @ root
                z = noise.z_scores(z, columns) if noise else z * scale[:, None]
                yield batch, z.reshape(len(z), len(batch), width)

    def without_voxels(self) -> "CorrelationMaps":
        """Keep what `closeness` needs, so that holding terms fixed costs next to nothing."""
        return self._replace(cross=self.cross[:, :0])

    def closeness(self, term: int, other: int) -> float:
        """Give two terms' largest canonical correlation, or 0 if nothing is left of one."""
        if not (self._is_estimable(term) and self._is_estimable(other)):
            return 0.0
        cross = self._gram(self.regressors.columns_of([term]), self.regressors.columns_of([other]))
        return float(np.linalg.norm(self._root(term) @ cross @ self._root(other), 2))

    @property
    def _random_columns(self) -> Integers:
        return np.arange(self.regressors.term_start[-1], len(self.gram))

    def _left(self, columns: Integers) -> Floats:
        left = self.cross[columns]
        held = self.with_columns[:, columns].T.astype(np.float32)
        for start in range(0, left.shape[1] if held.size else 0, _AT_ONCE):
            left[:, start : start + _AT_ONCE] -= (
                held @ self.with_values[:, start : start + _AT_ONCE]
            )
        return left

    def _gram(self, rows: Integers, columns: Integers) -> Floats:
        shared = self.with_columns[:, rows].T @ self.with_columns[:, columns]
        return self.gram[np.ix_(rows, columns)] - shared

    def _own_gram(self, term: int) -> Floats:
        return self._gram(*[self.regressors.columns_of([term])] * 2)

    def _is_estimable(self, term: int) -> bool:
        return bool(np.linalg.eigvalsh(self._own_gram(term))[0] > _SINGULAR)

    def _root(self, term: int) -> Floats:
        return inverse_root(self._own_gram(term)[None], _SINGULAR)[0]
