"""From the participants' columns to the numbers of a regression."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.levels import as_level, levels_of, usual_spellings

# The share of a column's length below which it counts as fully explained.
_COLLINEAR = 1e-4


class Coded(NamedTuple):
    """Terms as numbers. A categorical term has an indicator for each level but its first."""

    matrix: Floats  # (subject, coefficient)
    coefficients: list[str]
    widths: dict[str, int]  # by term
    levels: dict[str, list[str]]  # by categorical term

    @property
    def reference_levels(self) -> dict[str, str]:
        return {term: levels[0] for term, levels in self.levels.items()}

    def by_term(self, matrix: Floats) -> dict[str, Floats]:
        """Split a matrix with these columns into a view for each term."""
        blocks = np.hsplit(matrix, np.cumsum(list(self.widths.values()), dtype=int))
        return dict(zip(self.widths, blocks, strict=False))

    def average_unseen_levels(self, tested: Mask) -> tuple[Floats, list[str]]:
        """Give the others' average to each tested subject whose level none of the others has.

        Returns the changed matrix, and those levels.
        """
        matrix, unseen = self.matrix.copy(), []
        for term, block in self.by_term(matrix).items():
            if term in self.levels:
                numbers = (block @ np.arange(1, block.shape[1] + 1)).astype(int)
                new = ~np.isin(numbers, numbers[~tested])
                block[new] = block[~tested].mean(axis=0)
                unseen += [f"{term}[{self.levels[term][n]}]" for n in np.unique(numbers[new])]
        return matrix, unseen


def code_terms(table: pd.DataFrame, terms: Sequence[str]) -> Coded:
    """Code the terms with the levels that the table has."""
    constant = [term for term in terms if table[term].nunique() < 2]
    if constant:
        raise BnspError(f"Every subject has the same value of {listing(constant)}.")
    categorical = (term for term in terms if not pd.api.types.is_numeric_dtype(table[term]))
    return code_with(table, terms, {term: levels_of(table[term]) for term in categorical})


def code_with(
    table: pd.DataFrame,
    terms: Sequence[str],
    levels: dict[str, list[str]],
    means: Sequence[float] | None = None,
) -> Coded:
    """Code the terms with given levels, such as an earlier fit's.

    What is missing, as only a genotype call can be, gets its column's mean, or the one in `means`.
    """
    columns: list[Floats] = [np.empty((len(table), 0))]
    coefficients, widths = [], {}
    for term in terms:
        if term in levels:
            names = [f"{term}[{level}]" for level in levels[term][1:]]
            columns.append(_indicators(table[term], levels[term]))
        elif pd.api.types.is_numeric_dtype(table[term]):
            names = [term]
            columns.append(table[[term]].to_numpy(float))
        else:
            raise BnspError(f"{term} was numeric in the fit, but is categorical here.")
        coefficients += names
        widths[term] = len(names)
    matrix = np.hstack(columns)
    fill = np.nanmean(matrix, axis=0) if means is None else np.array(means)
    return Coded(np.where(np.isnan(matrix), fill, matrix), coefficients, widths, levels)


def _indicators(column: pd.Series, levels: list[str]) -> Floats:
    called, column = (
        column.notna().to_numpy(),
        column.astype(object).fillna(levels[0]).map(as_level),
    )
    # New subjects may spell a level in another case, and the fit's spelling then prevails.
    spellings = usual_spellings(dict.fromkeys(column, 0) | dict.fromkeys(levels, 1))
    spellings |= {level: level for level in levels}
    found = pd.Index(levels).get_indexer(column.map(spellings))
    if (found < 0).any():
        raise BnspError(
            f"{column.name} has the level {listing(column[found < 0].unique())}, "
            f"which the fit has not seen. It knows {listing(levels)}."
        )
    return np.where(called[:, None], np.eye(len(levels))[found, 1:], np.nan)


def require_independent(adjustment: Coded, others: Mapping[str, Floats]) -> None:
    """Refuse adjustment columns that repeat each other, and other terms that repeat them."""
    basis, faults = _extend(np.empty((len(adjustment.matrix), 0)), adjustment.matrix)
    repeated = [adjustment.coefficients[index] for index in faults]
    repeated += [term for term, block in others.items() if _extend(basis, block)[1]]
    if repeated:
        raise BnspError(
            f"{listing(repeated)} can be computed, wholly or in one level, from the adjustment "
            f"covariates ({listing(adjustment.widths)}). Leave out one or the other."
        )


def redundant_columns(matrix: Floats) -> list[int]:
    """Find the columns that are constant, or follow from earlier ones."""
    return _extend(np.empty((len(matrix), 0)), matrix)[1]


def _extend(basis: Floats, columns: Floats) -> tuple[Floats, list[int]]:
    """Add centred columns to an orthonormal basis, and tell which of them add nothing."""
    faults = []
    for index, column in enumerate((columns - columns.mean(axis=0)).T):
        left = column - basis @ (basis.T @ column)
        if np.ptp(column) == 0 or np.linalg.norm(left) < _COLLINEAR * np.linalg.norm(column):
            faults.append(index)
        else:
            basis = np.column_stack([basis, left / np.linalg.norm(left)])
    return basis, faults
