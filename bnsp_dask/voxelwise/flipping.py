"""Each voxel's own evidence for a term, and for its sign flips, as z-scores.

A family's score is the term's column, times the residuals without the term, summed over its scans:

    s = x' V^-1 r        correlation = sum of s / sqrt(x' V^-1 x * r' V^-1 r)

If the term has no effect and the noise is symmetric, each s is as likely to have the other sign,
whatever its variance. So flipping whole families' signs gives null maps (Hemerik et al. 2020), even
if a group is noisier in a part of the brain, or V is wrong. An independent scan is its own family.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.voxelwise.evidence import LEAST_TO_FLIP, ReadBlocks, correlations
from bnsp_dask.voxelwise.neighbours import MAPS_AT_ONCE
from bnsp_dask.voxelwise.term_model import Cell, TermModel, inverse_root

_EXCESS = 1.3  # of a variance, which chance or a real effect easily gives
_STEP = 0.7  # between cells. V sets only the power, so few will do


class Batch(NamedTuple):
    """Some maps of a term."""

    z: Floats  # (voxel, map, column): the correlation, times the root of its degrees of freedom
    dof: Floats  # (voxel)
    damping: Floats  # (voxel): a factor on z², below one where the term's subjects are noisier


class ScoreTest:
    """A term's map and its null maps.

    If `shuffled`, the subjects are too few to flip. They are then taken to be equally noisy, and
    permuted (Freedman and Lane 1983).
    """

    def __init__(self, model: TermModel, least_to_flip: float = LEAST_TO_FLIP) -> None:
        self.model, nesting = model, model.covariance.nesting
        self.shuffled = not nesting.is_dependent and model.families < least_to_flip
        self.least_pvalue = 0.5 ** (nesting.families - 1)

    def batches(
        self, read_blocks: ReadBlocks, count: int, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Give the observed map and then `count` null ones, a few at a time."""
        at_once = max(MAPS_AT_ONCE // self.model.columns.shape[1], 16)
        for start in range(0, count + 1, at_once):
            drawn = self.draw(min(at_once, count + 1 - start), rng, first=start == 0)
            yield self.z_maps(read_blocks(), drawn)

    def draw(self, count: int, rng: np.random.Generator, first: bool) -> Integers:
        """Draw null maps' signs, or orders, on (subject, map). The `first` map is the observed."""
        nesting, subjects = self.model.covariance.nesting, np.arange(len(self.model.columns))
        if self.shuffled:
            drawn = np.column_stack([rng.permutation(subjects) for _ in range(count)])
        else:
            # Map by map, so that terms of any width get the same flips from the same generator.
            drawn = np.where(rng.random((count, nesting.families)) < 0.5, -1, 1).T[nesting.family]
        if first:
            drawn[:, 0] = subjects if self.shuffled else 1
        return drawn

    def z_maps(self, blocks: Iterable[Floats], drawn: Integers) -> Batch:
        width, model, voxels = self.model.columns.shape[1], self.model, self.model.ratios.shape[1]
        z = np.empty((voxels, drawn.shape[1], width), np.float32)
        dof, damping = np.empty((2, voxels), np.float32)

        def prepare(ratios: Floats) -> _Flips:
            return _Flips(model, ratios, drawn, self.shuffled)

        for flips, at, values in model.by_cell(blocks, _STEP, prepare, drawn.size * width):
            z[at], dof[at], damping[at] = flips.z_maps(values)
        return Batch(z, dof, damping)


class _Flips(Cell):
    """The maps' columns for the voxels that share a V."""

    def __init__(self, model: TermModel, ratios: Floats, drawn: Integers, shuffled: bool) -> None:
        super().__init__(model, ratios)
        self._shuffled, observed, leverages = shuffled, self.term, self.leverages[self.family, None]
        maps = observed[drawn] if shuffled else drawn[..., None] * observed[:, None]
        maps = self.orthonormal(maps)
        self._columns = maps.reshape(len(maps), -1).astype(np.float32)
        # At worst, a family's variance is in proportion to its leverage on the term.
        self._for_unequal_noise = self._restoring(maps, leverages).astype(np.float32)
        # Adjusting then takes this out of the residuals, for each unit of the score.
        taken = self.solved_basis @ (self.to_coefficients @ (leverages * observed))
        taken = taken @ np.linalg.inv(self.solved_term.T @ (leverages * observed))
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

    def z_maps(self, values: Floats) -> Batch:
        present = ~np.isnan(values)
        residuals, dof = self.residuals(values, present)
        if self.dependent:
            residuals /= np.sqrt(self._variance_at_terms_level(residuals, dof))
        z = correlations(residuals * np.sqrt(dof), present, self._columns)
        z = z.reshape(len(dof), len(self._for_unequal_noise), -1)
        if self._shuffled:
            return Batch(z, dof, np.ones_like(dof))
        excess = np.maximum(self._excess(residuals) / _EXCESS, 1)
        noisy = excess > 1
        z[noisy] = np.einsum("vmc,mcd->vmd", z[noisy], self._for_unequal_noise, optimize=True)
        if self.dependent:  # V may then be wrong in ways that only the scores show
            z /= np.sqrt(excess)[:, None, None]
            excess[:] = 1
        return Batch(z, dof, 1 / excess)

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

    def _restoring(self, maps: Floats, leverages: Floats) -> Floats:
        """Give the matrix that gives each map the observed one's variance, under that worst noise.

        Adjusting a flipped column moves weight off the noisy subjects, and so shortens its tails.
        """
        both = np.concatenate([self.term[:, None], maps], axis=1)
        roots = inverse_root(self.grams(both * leverages[..., None], both), 1e-14)
        return roots[1:] @ np.linalg.inv(roots[0])
