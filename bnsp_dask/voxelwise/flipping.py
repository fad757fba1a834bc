"""A term's map and its null maps, as z-scores, from the voxels' `scores`."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.voxelwise.evidence import LEAST_TO_FLIP
from bnsp_dask.voxelwise.kernels.maps import MAPS_AT_ONCE
from bnsp_dask.voxelwise.scores import STEP, Flipping, Scores, groups_of, permuted_subjects
from bnsp_dask.voxelwise.term_model import TermModel, joined

MOST_KEPT = 2**25  # scores. More are read again for each batch of maps


class Batch(NamedTuple):
    """Some maps of a term."""

    z: Floats  # (voxel, map, column): the correlation, times the root of its degrees of freedom
    dof: Floats  # (voxel)
    damping: Floats  # (voxel): a factor on z², below one where the term's subjects are noisier
    # (voxel): the noise's variance over the residuals'. Adjusting takes some of those subjects'
    # noise, the more so the larger the observed z, and so lifts the observed map's peaks.
    whole_noise: Floats


def must_shuffle(model: TermModel, least_to_flip: float = LEAST_TO_FLIP) -> bool:
    """Tell whether a term rests on too few subjects to flip.

    They are then taken to be equally noisy, and permuted (Freedman and Lane 1983).
    """
    return not model.covariance.nesting.is_dependent and model.families < least_to_flip


class ScoreTest:
    """A term's map and its null maps. `read_tiles` gives the scores of all voxels, in order."""

    def __init__(self, model: TermModel, read_tiles: Callable[[], Iterable[Scores]]) -> None:
        self.model, self._read_tiles = model, read_tiles
        self._groups = groups_of(model)[model.covariance.nesting.family]
        self._count, self._width = int(self._groups.max()) + 1, model.columns.shape[1]
        self._cell_of, self._cell = model.cells(STEP, Flipping)
        self.least_pvalue = 0.5 ** (self._count - 1)

    def probes(self) -> Floats:
        return joined(([tile.probes] for tile in self._read_tiles()), self.model.voxels)[0]

    def batches(self, count: int, rng: np.random.Generator, shuffled: bool) -> Iterator[Batch]:
        """Give the observed map and then `count` null ones, a few at a time."""
        at_once = max(MAPS_AT_ONCE // self._width, 16)
        for start in range(0, count + 1, at_once):
            maps = self._permuted if shuffled else self._flipped
            yield maps(min(at_once, count + 1 - start), rng, start == 0)

    def _tiles(self) -> Iterable[Scores]:
        return self._kept or self._read_tiles()

    @functools.cached_property
    def _kept(self) -> list[Scores]:
        if self._count * self._width * self.model.voxels > MOST_KEPT:
            return []
        return [tile._replace(probes=np.zeros(0)) for tile in self._read_tiles()]

    def _flipped(self, count: int, rng: np.random.Generator, has_observed: bool) -> Batch:
        signs = self._signs(count, rng, has_observed)

        def summed(tile: Scores) -> tuple[Floats, ...]:
            sums = _flipped_sums(tile, signs)
            if has_observed:
                sums[..., 0] = tile.observed
            sums /= np.sqrt(tile.share)[..., None]
            return sums.mT, tile.dof, tile.excess, tile.taken

        z, dof, excess, taken = joined(map(summed, self._tiles()), self.model.voxels)
        noisy, by_scan = excess > 1, signs[self._groups]
        for number in range(self._cell_of.max() + 1):
            cell, here = self._cell(number), self._cell_of == number
            columns, roots = cell.null_columns(by_scan[..., None] * cell.term[:, None])
            _transform(z, np.flatnonzero(here & ~noisy), roots)
            _transform(z, np.flatnonzero(here & noisy), roots @ cell.restoring(columns))
        if self.model.covariance.nesting.is_dependent:
            return Batch(z, dof, np.ones_like(dof), np.ones_like(dof))
        return Batch(z, dof, 1 / excess, 1 + taken * noisy)

    def _signs(self, count: int, rng: np.random.Generator, has_observed: bool) -> Floats:
        # Map by map, so that terms of any width get the same flips from the same generator.
        signs = np.where(rng.random((count, self._count)) < 0.5, -1, 1).T.astype(np.float32)
        if has_observed:
            signs[:, 0] = 1
        return signs

    def _permuted(self, count: int, rng: np.random.Generator, has_observed: bool) -> Batch:
        """Permute some subjects. Any others are flipped, or their effect would stay in each map."""
        rows, cell = permuted_subjects(self.model), self._cell(0)
        orders = np.column_stack([rng.permutation(rows) for _ in range(count)])
        if has_observed:
            orders[:, 0] = rows
        signs: Floats = np.ones((self._count, count), np.float32)
        if len(rows) < len(self._groups):
            signs = self._signs(count, rng, has_observed)
        maps = signs[self._groups, :, None] * cell.term[:, None]
        changes = (cell.term[orders] - maps[rows]).reshape(len(rows), -1).astype(np.float32)
        maps[rows] = cell.term[orders]
        columns, roots = cell.null_columns(maps)
        squares = np.square(columns[rows]).reshape(len(rows), -1)

        def summed(tile: Scores) -> tuple[Floats, ...]:
            gaps = np.isnan(tile.residuals)
            z = (np.where(gaps, 0, tile.residuals) @ changes).reshape(len(gaps), count, -1)
            z += _flipped_sums(tile, signs).mT
            _transform(z, np.arange(len(z)), roots)
            some = np.flatnonzero(gaps.any(axis=1))
            shares = np.maximum(1 - gaps[some] @ squares, 1e-12)
            z[some] /= np.sqrt(shares).reshape(-1, *z.shape[1:])
            return z, tile.dof

        z, dof = joined(map(summed, self._tiles()), self.model.voxels)
        return Batch(z, dof, np.ones_like(dof), np.ones_like(dof))


def _flipped_sums(tile: Scores, signs: Floats) -> Floats:
    """Sum the groups' scores with signs on (group, map), giving (voxel, column, map)."""
    return (tile.by_group.reshape(-1, len(signs)) @ signs).reshape(*tile.observed.shape, -1)


def _transform(z: Floats, voxels: Integers, matrices: Floats) -> None:
    """Multiply some voxels' maps, on (voxel, map, column), by each map's matrix."""
    matrices = matrices.astype(np.float32)
    for some in np.array_split(voxels, 1 + len(voxels) // 4096):
        if z.shape[2] == 1:
            z[some] *= matrices[:, 0]
        else:
            z[some] = (z[some].swapaxes(0, 1) @ matrices).swapaxes(0, 1)
