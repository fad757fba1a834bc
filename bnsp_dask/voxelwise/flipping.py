"""Each voxel's own evidence for a term, and for its sign flips, as z-scores.

A family's score is the term's column, times the residuals without the term, summed over its scans:

    s = x' V^-1 r        correlation = sum of s / sqrt(x' V^-1 x * r' V^-1 r)

If the term has no effect and the noise is symmetric, each s is as likely to have the other sign,
whatever its variance. So flipping whole families' signs gives null maps (Hemerik et al. 2020), even
if a group is noisier in a part of the brain, or V is wrong. An independent scan is its own family.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.voxelwise.evidence import LEAST_TO_FLIP, ReadBlocks, correlations
from bnsp_dask.voxelwise.kernels.maps import MAPS_AT_ONCE
from bnsp_dask.voxelwise.term_model import MOST_CACHED, Cell, TermModel, in_order, inverse_root

MOST_KEPT = 2**25  # residuals. More are made again for each batch of maps
_EXCESS = 1.3  # of a variance, which chance or a real effect easily gives
_STEP = 0.7  # between cells. V sets only the power, so few will do


class Batch(NamedTuple):
    """Some maps of a term."""

    z: Floats  # (voxel, map, column): the correlation, times the root of its degrees of freedom
    dof: Floats  # (voxel)
    damping: Floats  # (voxel): a factor on z², below one where the term's subjects are noisier
    # (voxel): the noise's variance over the residuals'. Adjusting takes some of those subjects'
    # noise, the more so the larger the observed z, and so lifts the observed map's peaks.
    whole_noise: Floats


class ScoreTest:
    """A term's map and its null maps."""

    def __init__(self, model: TermModel, read_blocks: ReadBlocks) -> None:
        self.model, self._read_blocks = model, read_blocks
        self.least_pvalue = 0.5 ** (model.covariance.nesting.families - 1)
        self._kept: list[_Slab] = []
        if len(model.columns) * model.voxels <= MOST_KEPT:
            self._kept = list(self._slabs())

    def must_shuffle(self, least_to_flip: float = LEAST_TO_FLIP) -> bool:
        """Tell whether the term rests on too few subjects to flip.

        They are then taken to be equally noisy, and permuted (Freedman and Lane 1983).
        """
        model = self.model
        return not model.covariance.nesting.is_dependent and model.families < least_to_flip

    def probes(self) -> Floats:
        """Give maps of the noise on (voxel, probe). Like the null maps, they keep any effect."""
        parts = ((slab.voxels, slab.cell.probes(slab.residuals)) for slab in self._slabs())
        return in_order(parts, self.model.voxels)

    def batches(self, count: int, rng: np.random.Generator, shuffled: bool) -> Iterator[Batch]:
        """Give the observed map and then `count` null ones, a few at a time."""
        at_once = max(MAPS_AT_ONCE // self.model.columns.shape[1], 16)
        for start in range(0, count + 1, at_once):
            drawn = self._draw(min(at_once, count + 1 - start), rng, shuffled)
            if start == 0:
                drawn[:, 0] = np.arange(len(drawn)) if shuffled else 1
            yield self._z_maps(drawn, shuffled)

    def _draw(self, count: int, rng: np.random.Generator, shuffled: bool) -> Integers:
        """Draw null maps' orders, or their signs, on (subject, map)."""
        nesting = self.model.covariance.nesting
        if shuffled:
            return np.column_stack([rng.permutation(len(nesting.family)) for _ in range(count)])
        # Map by map, so that terms of any width get the same flips from the same generator.
        return np.where(rng.random((count, nesting.families)) < 0.5, -1, 1).T[nesting.family]

    def _slabs(self) -> Iterable["_Slab"]:
        cells = self.model.by_cell(self._read_blocks(), _STEP, _Flipping)
        return self._kept or (cell.slab(voxels, values) for cell, voxels, values in cells)

    def _z_maps(self, drawn: Integers, shuffled: bool) -> Batch:
        width, voxels = self.model.columns.shape[1], self.model.voxels
        z = np.empty((voxels, drawn.shape[1], width), np.float32)
        dof, damping, whole_noise = np.ones((3, voxels), np.float32)

        @functools.lru_cache(max(MOST_CACHED // (drawn.size * width), 1))
        def null_columns(cell: _Flipping) -> tuple[Floats, Floats]:
            return cell.null_columns(drawn, shuffled)

        for slab in self._slabs():
            columns, restoring = null_columns(slab.cell)
            maps = correlations(slab.residuals, slab.present, columns).reshape(-1, *z.shape[1:])
            if not shuffled:
                noisy = slab.excess > 1
                maps[noisy] = np.einsum("vmc,mcd->vmd", maps[noisy], restoring, optimize=width > 1)
                if not slab.cell.dependent:
                    damping[slab.voxels] = 1 / slab.excess
                    whole_noise[slab.voxels[noisy]] += slab.taken[noisy]
            z[slab.voxels], dof[slab.voxels] = maps, slab.dof
        return Batch(z, dof, damping, whole_noise)


class _Slab(NamedTuple):
    """What all the maps need of a few voxels that share a V."""

    cell: "_Flipping"
    voxels: Integers
    residuals: Floats  # (subject, voxel): scaled so that their product with a unit column is z
    present: Mask
    dof: Floats
    excess: Floats  # of the scores' variance: at least one
    taken: Floats  # what adjusting took of the unit residuals' sum of squares, at worst


class _Flipping(Cell):
    """The residuals and the maps' columns, for the voxels that share a V."""

    def __init__(self, model: TermModel, ratios: Floats) -> None:
        super().__init__(model, ratios)
        # At worst, a family's variance is in proportion to its leverage on the term.
        observed, self._worst_noise = self.term, self.leverages[self.family, None]
        # Adjusting then takes this out of the residuals, for each unit of the score.
        taken = self.solved_basis @ (self.to_coefficients @ (self._worst_noise * observed))
        taken = taken @ np.linalg.inv(self.solved_term.T @ (self._worst_noise * observed))
        self._taken_gram = (taken.T @ taken).astype(np.float32)
        self._taken = self.by_family(taken).astype(np.float32)
        if self.dependent:
            # These turn V^-1 r into each family's whitened mean.
            loadings = model.covariance.inverse_noise
            sizes = np.bincount(self.family, loadings * self.solve(loadings[:, None])[:, 0])
            self._means = summing_matrix(self.family, loadings / np.sqrt(sizes[self.family]))
            self._between = np.square(self._means @ self.solved_term).sum() / observed.shape[1]
            held = np.sum(
                (self._means @ self.solved_basis) * (self._means @ self.to_coefficients.T)
            )
            self._between_dof = max(len(sizes) - held, 1)

    def slab(self, voxels: Integers, values: Floats) -> _Slab:
        present = ~np.isnan(values)
        residuals, dof = self.residuals(values, present)
        if self.dependent:
            residuals /= np.sqrt(self._variance_at_terms_level(residuals, dof))
        excess = np.maximum(self._excess(residuals) / _EXCESS, 1)
        scores = self.term.T.astype(np.float32) @ residuals
        taken = (scores * (self._taken_gram @ scores)).sum(axis=0)
        # Dependent scans' V may be wrong in ways that only the scores show.
        residuals *= np.sqrt(dof / excess if self.dependent else dof)
        return _Slab(self, voxels, residuals, present, dof, excess, taken)

    def null_columns(self, drawn: Integers, shuffled: bool) -> tuple[Floats, Floats]:
        """Give the maps' unit columns, and each map's factor where the term's noise is unequal."""
        maps = self.term[drawn] if shuffled else drawn[..., None] * self.term[:, None]
        maps = self.orthonormal(maps)
        restoring = self._restoring(maps).astype(np.float32)
        return maps.reshape(len(maps), -1).astype(np.float32), restoring

    def _variance_at_terms_level(self, residuals: Floats, dof: Floats) -> Floats:
        """Measure the noise between and within families again, and mix them as the term does.

        V was estimated beside the term, which favours the observed map. This undoes that.
        """
        between = np.square(self._means @ residuals).sum(axis=0).clip(1e-6, 1 - 1e-6)
        within = (1 - between) / np.maximum(dof - self._between_dof, 1)
        mixed = self._between * between / self._between_dof + (1 - self._between) * within
        return np.maximum(dof, 1) * mixed

    def _excess(self, residuals: Floats) -> Floats:
        """Give the variance of the families' scores over the model's, in the worst direction.

        It must not favour the observed map, so what adjusting took from that is put back.
        """
        by_family = self.by_family(residuals)
        by_family += self._taken @ by_family.sum(axis=1)
        if len(by_family) == 1:
            return len(residuals) * np.einsum("cfv,cfv->v", by_family, by_family)
        by_voxel = np.ascontiguousarray(np.moveaxis(by_family, 2, 0))
        return len(residuals) * np.linalg.eigvalsh(by_voxel @ by_voxel.mT)[:, -1]

    def _restoring(self, maps: Floats) -> Floats:
        """Give the matrix that gives each map the observed one's variance, under the worst noise.

        Adjusting a flipped column moves weight off the noisy subjects, and so shortens its tails.
        """
        both = np.concatenate([self.term[:, None], maps], axis=1)
        roots = inverse_root(self.grams(both * self._worst_noise[..., None], both), 1e-14)
        return roots[1:] @ np.linalg.inv(roots[0])
