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
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.voxelwise.evidence import correlations
from bnsp_dask.voxelwise.kernels.maps import MAPS_AT_ONCE
from bnsp_dask.voxelwise.levels import Levels
from bnsp_dask.voxelwise.neighbours import MOST_PROBES
from bnsp_dask.voxelwise.sums import Regressors, slabs
from bnsp_dask.voxelwise.term_model import inverse_root

_SINGULAR = 1e-6


class CorrelationMaps(NamedTuple):
    """The columns are the terms', then random ones for null maps, and last the probes.

    The probes measure the noise. Null maps made of them would fit that measure better than the
    terms do, so the two sets are one only where they span all the subjects.
    """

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
    def read(
        cls, regressors: Regressors, blocks: Iterable[Floats], ratios: Floats
    ) -> "CorrelationMaps":
        weights, subjects = regressors.inverse_noise, len(regressors.matrix)
        typical = np.median(ratios, axis=1)
        whiten = partial(regressors.nesting.whiten, inverse_noise=weights, ratios=typical)
        basis = np.linalg.qr(whiten(regressors.basis)).Q
        count = min(MOST_PROBES, dimensions := subjects - regressors.nuisance)
        rng, columns = np.random.default_rng(0), whiten(regressors.columns)
        drawn = rng.standard_normal((1 if count == dimensions else 2, subjects, count))
        drawn = np.linalg.qr(drawn - basis @ (basis.T @ drawn)).Q
        columns = np.column_stack([columns - basis @ (basis.T @ columns), *drawn])
        columns /= np.linalg.norm(columns, axis=0)
        single = columns.astype(np.float32)
        cross, dof = np.empty((columns.shape[1], ratios.shape[1]), np.float32), list[int]()
        levels = None
        if ratios.any():
            levels = Levels(
                regressors, basis, columns[:, : len(regressors.lengths)], cross.shape[1]
            )
        for values in (slab for block in blocks for slab in slabs(block)):
            present, done = ~np.isnan(values), len(dof)
            residuals = unit_residuals(values, present, weights, regressors.basis)
            dof += np.maximum(present.sum(axis=0) - basis.shape[1], 0).tolist()
            if typical.any():
                residuals, present = whiten(residuals), np.ones_like(present)
                residuals -= basis @ (basis.T @ residuals)
                residuals /= np.maximum(np.linalg.norm(residuals, axis=0), 1e-12)
            if levels:
                levels.add(slice(done, len(dof)), residuals)
            cross[:, done : len(dof)] = correlations(residuals, present, single).T
        gram, dofs = columns.T @ columns, np.array(dof, np.float32)
        return cls(regressors, cross, gram, dofs, levels, (), cross[:0], gram[:0])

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
        left -= self.with_columns[:, columns].T.astype(np.float32) @ self.with_values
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
