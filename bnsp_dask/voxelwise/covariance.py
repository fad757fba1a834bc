"""The covariance V of dependent scans, for columns that each have their own ratios and gaps."""

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.voxelwise.kernels import intercepts


class Covariance:
    """V for some scans. Columns are on (scan, column), and ratios on (2, column) or (2)."""

    def __init__(self, nesting: Nesting, inverse_noise: Floats) -> None:
        self.nesting, self.inverse_noise = nesting, np.ascontiguousarray(inverse_noise, float)
        rows = np.lexsort(nesting)
        people = _starts(nesting.person[rows])
        self.runs = intercepts.Runs(rows, people, _starts(nesting.family[rows[people[:-1]]]))

    def among(self, scans: Mask) -> "Covariance":
        nesting = Nesting._make(each[scans] for each in self.nesting)
        return Covariance(nesting, self.inverse_noise[scans])

    def person_sums(self, columns: Floats, present: Mask) -> tuple[Floats, Floats]:
        sums, sizes = np.zeros((2, len(self.runs.person_start) - 1, columns.shape[1]))
        intercepts.sum_by_person(columns, present, self.inverse_noise, self.runs, sums, sizes)
        return sums, sizes

    def solve(self, columns: Floats, ratios: Floats, present: Mask | None = None) -> Floats:
        """Multiply columns by the inverse of V among their scans. Gaps are zero, and stay so."""
        solved = np.array(columns, float, order="C")
        present = np.ones(solved.shape, bool) if present is None else np.ascontiguousarray(present)
        each = np.empty((2, solved.shape[1]))
        each[:] = np.reshape(ratios, (2, -1))
        sums = self.person_sums(solved, present)
        intercepts.remove_intercepts(solved, present, self.inverse_noise, self.runs, *sums, each)
        return solved

    def gram(self, columns: Floats, ratios: Floats) -> Floats:
        """Give X' V^-1 X."""
        return columns.T @ self.solve(columns, ratios)


def _starts(numbers: Integers) -> Integers:
    return np.append(np.flatnonzero(np.diff(numbers, prepend=-1)), len(numbers))
