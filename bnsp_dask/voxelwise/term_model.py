"""One term's regression at every voxel, with some other terms held fixed."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.design.noise import count_present, unit_residuals
from bnsp_dask.voxelwise.covariance import Covariance
from bnsp_dask.voxelwise.evidence import families_behind
from bnsp_dask.voxelwise.neighbours import MOST_PROBES
from bnsp_dask.voxelwise.sums import Regressors, slabs

MOST_CACHED = 2**23  # numbers

Prepared = TypeVar("Prepared", bound="Cell")


class TermModel(NamedTuple):
    """The term's columns, and an orthonormal basis of what is held fixed. Both are weighted."""

    columns: Floats
    basis: Floats
    covariance: Covariance
    ratios: Floats  # (2, voxel): zero for independent scans
    families: float  # that the term rests on

    @classmethod
    def of(
        cls, regressors: Regressors, term: int, held: Sequence[int], ratios: Floats
    ) -> "TermModel | None":
        """Make the model, or give None if the held terms leave nothing of this one."""
        basis, columns = regressors.basis, regressors.columns[:, regressors.of_term(term)]
        for other in held:
            added = regressors.columns[:, regressors.of_term(other)]
            axes, sizes, _ = np.linalg.svd(added - basis @ (basis.T @ added), full_matrices=False)
            basis = np.column_stack([basis, axes[:, sizes > 1e-6]])
        if np.linalg.svd(columns - basis @ (basis.T @ columns), compute_uv=False)[-1] < 1e-4:
            return None
        return cls(columns, basis, regressors.covariance, ratios, families_behind(regressors)[term])

    @property
    def voxels(self) -> int:
        return self.ratios.shape[1]

    def cells(
        self, step: float, make_cell: Callable[["TermModel", Floats], Prepared]
    ) -> tuple[Integers, Callable[[int], Prepared]]:
        """Give each voxel's cell of ratios, and a function that prepares a cell by that number.

        The cells are a `step` apart in log(1 + scans to a family * ratio).
        """
        size = len(self.basis) / self.covariance.nesting.families
        steps = np.rint(np.log1p(size * self.ratios) / step).astype(int)
        codes, cell_of = np.unique(1000 * steps[0] + steps[1], return_inverse=True)
        ratios = np.expm1(step * np.transpose(np.divmod(codes, 1000))) / size
        cached = max(MOST_CACHED // (3 * self.basis.size + self.columns.size), 1)
        return cell_of, functools.lru_cache(cached)(lambda cell: make_cell(self, ratios[cell]))

    def by_cell(
        self,
        values: Floats,
        step: float,
        make_cell: Callable[["TermModel", Floats], Prepared],
        measure: Callable[[Prepared, Floats], Sequence[Floats]],
    ) -> list[Floats]:
        """Measure values on (subject, voxel), a few of one cell at a time, and join the arrays."""
        (cell_of, prepared), whole = self.cells(step, make_cell), list[Floats]()
        for cell in range(cell_of.max() + 1):
            chosen = np.flatnonzero(cell_of == cell)
            parts = slabs(values if len(chosen) == self.voxels else values.take(chosen, axis=1))
            for voxels, part in zip(np.array_split(chosen, len(parts)), parts, strict=True):
                found = measure(prepared(cell), part)
                whole = whole or [np.empty((self.voxels, *x.shape[1:]), x.dtype) for x in found]
                for into, each in zip(whole, found, strict=True):
                    into[voxels] = each
        return whole


class Cell:
    """The model for the voxels that share a covariance V. All is adjusted under that same V."""

    def __init__(self, model: TermModel, ratios: Floats) -> None:
        self.model, self._ratios, self.family = model, ratios, model.covariance.nesting.family
        self.dependent = model.covariance.nesting.is_dependent
        self.solved_basis = self.solve(model.basis)
        self.to_coefficients = np.linalg.solve(
            model.basis.T @ self.solved_basis, self.solved_basis.T
        )
        self.term = self.orthonormal(model.columns[:, None])[:, 0]
        self.solved_term = self.solve(self.term)
        by_scan = (self.term * self.solved_term).sum(axis=1)
        self.leverages: Floats = np.bincount(self.family, by_scan).astype(float)
        self._summing = [summing_matrix(self.family, x) for x in self.term.T.astype(np.float32)]
        families = np.arange(len(self.leverages))
        self._are_families = np.array_equal(self.family, families)  # the scans, in their order
        self._merging = summing_matrix(families % MOST_PROBES, np.ones(len(families), np.float32))

    def probes(self, residuals: Floats) -> Floats:
        """Give maps on (voxel, probe) that are correlated over space as the term's noise is.

        People's and scans' noise may differ in smoothness, and the scores mix them as it does.
        """
        if not self.dependent:
            return (self._merging @ residuals).T
        return np.vstack([self._merging @ each for each in self.by_family(residuals)]).T

    def by_family(self, solved: Floats) -> Floats:
        """Give each family's score on (column, family, ...), from V^-1 r on (subject, ...)."""
        if self._are_families:
            return self.term.T.astype(solved.dtype)[..., None] * solved
        return np.stack([each @ solved for each in self._summing])

    def residuals(self, values: Floats, present: Mask) -> tuple[Floats, Floats]:
        """Give V^-1 r without the term, scaled so that r' V^-1 r is one, and its dof."""
        covariance, basis = self.model.covariance, self.model.basis
        residuals = unit_residuals(values, present, covariance.inverse_noise, basis)
        dof = np.maximum(count_present(present) - basis.shape[1], 0).astype(np.float32)
        if not self._ratios.any():
            return residuals, dof
        coefficients = self.to_coefficients.astype(np.float32) @ residuals
        residuals -= basis.astype(np.float32) @ coefficients
        residuals *= present
        solved = covariance.solve(residuals, self._ratios, present).astype(np.float32)
        solved /= np.sqrt(np.maximum(np.einsum("sv,sv->v", residuals, solved), 1e-20))
        return solved, dof

    def orthonormal(self, columns: Floats) -> Floats:
        """Adjust each map's columns, on (subject, map, column), and give them unit variance."""
        left, roots = self.adjusted(columns)
        return np.moveaxis(np.moveaxis(left, 1, 0) @ roots, 0, 1)

    def adjusted(self, columns: Floats) -> tuple[Floats, Floats]:
        """Adjust each map's columns, and give the matrices that then make them orthonormal."""
        flat = columns.reshape(len(columns), -1)
        left = (flat - self.model.basis @ (self.to_coefficients @ flat)).reshape(columns.shape)
        return left, inverse_root(self.grams(left, left), 1e-14)

    def grams(self, left: Floats, right: Floats) -> Floats:
        """Give left' V^-1 right for each map, of columns on (subject, map, column)."""
        return np.moveaxis(left, 0, 2) @ np.moveaxis(self.solve(right), 1, 0)

    def solve(self, columns: Floats) -> Floats:
        if not (self._ratios.any() and columns.size):
            return columns
        flat = columns.reshape(len(columns), -1)
        return self.model.covariance.solve(flat, self._ratios).reshape(columns.shape)


def inverse_root(matrices: Floats, least: float) -> Floats:
    """Give symmetric inverse square roots, which turn no column towards another."""
    sizes, axes = np.linalg.eigh(matrices)
    return axes / np.sqrt(np.maximum(sizes, least))[:, None] @ axes.mT


def joined(parts: Iterable[Sequence[Floats]], voxels: int) -> list[Floats]:
    """Join the tiles' arrays, which have voxels first, without holding them twice."""
    whole, done = list[Floats](), 0
    for part in parts:
        whole = whole or [np.empty((voxels, *x.shape[1:]), x.dtype) for x in part]
        span = slice(done, done := done + len(part[0]))
        for into, each in zip(whole, part, strict=True):
            into[span] = each
    return whole
