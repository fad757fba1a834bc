"""Each voxel's own evidence for a term, and for its sign flips, as z-scores.

A family's score is the term's column, times the residuals without the term, summed over its scans:

    s = x' V^-1 r        correlation = sum of s / sqrt(x' V^-1 x * r' V^-1 r)

If the term has no effect and the noise is symmetric, each s is as likely to have the other sign,
whatever its variance. So flipping whole families' signs gives null maps (Hemerik et al. 2020), even
if a group is noisier in a part of the brain, or V is wrong. An independent scan is its own family.
"""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.design.noise import unit_residuals
from bnsp_dask.voxelwise.covariance import Covariance
from bnsp_dask.voxelwise.evidence import z_scores
from bnsp_dask.voxelwise.sums import slabs

_EXCESS = 1.3  # of a variance, which chance or a real effect easily gives
_STEP = 0.7  # in log(1 + scans to a family * ratio). V sets only the power, so few cells will do
_MOST_CACHED, _JOINED = 2**24, 2**22  # numbers


class ScoreTest:
    """The test of a term's columns, given an orthonormal basis of what is held fixed.

    Both are weighted by the scans' noise already. `ratios` are on (2, voxel). If `shuffled`, the
    subjects are too few to flip. They are then taken to be equally noisy, and permuted (Freedman
    and Lane 1983).
    """

    def __init__(
        self, columns: Floats, basis: Floats, covariance: Covariance, ratios: Floats, shuffled: bool
    ) -> None:
        self.columns, self.basis = columns, basis
        self.covariance, self.shuffled = covariance, shuffled
        size = len(basis) / covariance.nesting.families
        steps = np.rint(np.log1p(size * ratios) / _STEP).astype(int)
        cells, self._cell_of = np.unique(1000 * steps[0] + steps[1], return_inverse=True)
        self._ratios = np.expm1(_STEP * np.transpose(np.divmod(cells, 1000))) / size

    def draw(self, count: int, rng: np.random.Generator, first: bool) -> Integers:
        """Draw null maps' signs, or orders, on (subject, map). The `first` map is the observed."""
        nesting, subjects = self.covariance.nesting, np.arange(len(self.basis))
        if self.shuffled:
            drawn = np.column_stack([rng.permutation(subjects) for _ in range(count)])
        else:
            drawn = rng.choice([-1, 1], (nesting.families, count))[nesting.family]
        if first:
            drawn[:, 0] = subjects if self.shuffled else 1
        return drawn

    def z_maps(self, blocks: Iterable[Floats], drawn: Integers) -> tuple[Floats, Floats]:
        """Give the z to test, on (voxel, map, column), and the first map's z before any damping."""
        width = self.columns.shape[1]
        z = np.empty((len(self._cell_of), drawn.shape[1], width), np.float32)
        plain = np.empty_like(z[:, 0])

        @functools.lru_cache(max(_MOST_CACHED // (drawn.size * width + self.basis.size), 1))
        def prepared(cell: int) -> _Cell:
            return _Cell(self, self._ratios[cell], drawn)

        for cell, voxels, values in self._by_cell(blocks):
            z[voxels], plain[voxels] = prepared(cell).z_maps(values)
        return z, plain

    def _by_cell(self, blocks: Iterable[Floats]) -> Iterator[tuple[int, Integers, Floats]]:
        """Give a cell, the numbers of a few of its voxels, and their values."""
        done = 0
        for block in _joined(blocks) if len(self._ratios) > 1 else blocks:
            cells = self._cell_of[done : done + block.shape[1]]
            for cell in np.unique(cells).tolist():
                chosen = np.flatnonzero(cells == cell)
                parts = slabs(block if len(chosen) == len(cells) else block.take(chosen, axis=1))
                voxels = np.array_split(done + chosen, len(parts))
                yield from ((cell, *each) for each in zip(voxels, parts, strict=True))
            done += len(cells)


class _Cell:
    """The maps' columns for the voxels that share a V. All is adjusted under that same V."""

    def __init__(self, test: ScoreTest, ratios: Floats, drawn: Integers) -> None:
        self._test, self._ratios = test, ratios
        solved = self._solve(test.basis)
        self._to_coefficients = np.linalg.solve(test.basis.T @ solved, solved.T)
        observed = self._orthonormal(test.columns[:, None])[:, 0]
        maps = observed[drawn] if test.shuffled else drawn[..., None] * observed[:, None]
        maps = self._orthonormal(maps)
        self._columns = maps.reshape(len(maps), -1).astype(np.float32)
        # At worst, a family's variance is in proportion to its leverage on the term.
        family, weighted = test.covariance.nesting.family, self._solve(observed)
        by_family: Floats = np.bincount(family, (observed * weighted).sum(axis=1)).astype(float)
        leverages = by_family[family, None]
        self._for_unequal_noise = self._restoring(maps, observed, leverages).astype(np.float32)
        # Adjusting then takes this out of the residuals, for each unit of the score.
        taken = solved @ (self._to_coefficients @ (leverages * observed))
        taken = taken @ np.linalg.inv(weighted.T @ (leverages * observed))
        self._summing = [summing_matrix(family, each) for each in observed.T.astype(np.float32)]
        self._taken = np.stack([each @ taken for each in self._summing]).astype(np.float32)

    def z_maps(self, values: Floats) -> tuple[Floats, Floats]:
        present = ~np.isnan(values)
        residuals = self._residuals(values, present)
        scores = residuals.T @ self._columns
        if (gaps := ~present.all(axis=0)).any():
            squares = self._columns**2
            shares = present[:, gaps].T @ squares / np.maximum(squares.sum(axis=0), 1e-20)
            scores[gaps] /= np.sqrt(np.maximum(shares, 1e-12))
        dof = np.maximum(present.sum(axis=0) - self._test.basis.shape[1], 0).astype(np.float32)
        z = z_scores(scores.reshape(len(dof), len(self._for_unequal_noise), -1), dof)
        plain = z[:, 0].copy()
        if not self._test.shuffled:
            noisy, damping = self._damping(residuals)
            scores = scores.reshape(z.shape)[noisy]
            scores = np.einsum("vmc,mcd->vmd", scores, self._for_unequal_noise, optimize=True)
            z[noisy] = np.einsum("vmc,vcd->vmd", z_scores(scores, dof[noisy]), damping)
        return z, plain

    def _residuals(self, values: Floats, present: Mask) -> Floats:
        """Give V^-1 r in single precision, scaled so that r' V^-1 r is one."""
        covariance, basis = self._test.covariance, self._test.basis
        residuals = unit_residuals(values, present, covariance.inverse_noise, basis)
        if not self._ratios.any():
            return residuals
        coefficients = self._to_coefficients.astype(np.float32) @ residuals
        residuals -= basis.astype(np.float32) @ coefficients
        residuals *= present
        solved = covariance.solve(residuals, self._ratios, present).astype(np.float32)
        solved /= np.sqrt(np.maximum(np.einsum("sv,sv->v", residuals, solved), 1e-20))
        return solved

    def _damping(self, residuals: Floats) -> tuple[Mask, Floats]:
        """Find where the families' scores vary far more than the model says, and how to shrink z.

        Else the null maps of one noisy place would set the threshold for all the others. The
        factors must not favour the observed map, so what adjusting took from it is put back.
        """
        by_family = np.stack([each @ residuals for each in self._summing])
        by_family += self._taken @ by_family.sum(axis=1)
        if len(by_family) == 1:
            excess = np.einsum("cfv,dfv->vcd", by_family, by_family)
        else:
            by_voxel = np.ascontiguousarray(np.moveaxis(by_family, 2, 0))
            excess = by_voxel @ by_voxel.mT
        excess *= len(residuals) / _EXCESS
        noisy = np.linalg.eigvalsh(excess)[:, -1] > 1
        return noisy, _inverse_root(excess[noisy], 1)

    def _orthonormal(self, columns: Floats) -> Floats:
        """Adjust each map's columns, on (subject, map, column), and give them unit variance."""
        flat = columns.reshape(len(columns), -1)
        left = (flat - self._test.basis @ (self._to_coefficients @ flat)).reshape(columns.shape)
        roots = _inverse_root(self._grams(left, left), 1e-14)
        return np.moveaxis(np.moveaxis(left, 1, 0) @ roots, 0, 1)

    def _restoring(self, maps: Floats, observed: Floats, leverages: Floats) -> Floats:
        """Give the matrix that gives each map the observed one's variance, under that worst noise.

        Adjusting a flipped column moves weight off the noisy subjects, and so shortens its tails.
        """
        both = np.concatenate([observed[:, None], maps], axis=1)
        roots = _inverse_root(self._grams(both * leverages[..., None], both), 1e-14)
        return roots[1:] @ np.linalg.inv(roots[0])

    def _grams(self, left: Floats, right: Floats) -> Floats:
        """Give left' V^-1 right for each map, of columns on (subject, map, column)."""
        return np.moveaxis(left, 0, 2) @ np.moveaxis(self._solve(right), 1, 0)

    def _solve(self, columns: Floats) -> Floats:
        if not (self._ratios.any() and columns.size):
            return columns
        flat = columns.reshape(len(columns), -1)
        return self._test.covariance.solve(flat, self._ratios).reshape(columns.shape)


def _joined(blocks: Iterable[Floats]) -> Iterator[Floats]:
    """Join small blocks, so that each cell has enough voxels to be worth a pass."""
    waiting: list[Floats] = []
    for block in blocks:
        waiting.append(block)
        if sum(each.size for each in waiting) >= _JOINED:
            yield np.hstack(waiting) if len(waiting) > 1 else block
            waiting = []
    if waiting:
        yield np.hstack(waiting)


def _inverse_root(matrices: Floats, least: float) -> Floats:
    """Give symmetric inverse square roots, which turn no column towards another."""
    sizes, axes = np.linalg.eigh(matrices)
    return axes / np.sqrt(np.maximum(sizes, least))[:, None] @ axes.mT
