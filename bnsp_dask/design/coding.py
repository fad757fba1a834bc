"""From the participants' columns to the numbers of a regression."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats
from bnsp_dask.design.terms import Factor, Term, name_of
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.io.levels import as_level, levels_of, usual_spellings

# The share of a column's length below which it counts as fully explained.
_COLLINEAR = 1e-4


@dataclass(frozen=True)
class Basis:
    """A factor, with all that was learned of it from the fitted subjects."""

    column: str
    function: str = ""
    size: int = 1
    levels: tuple[str, ...] = ()  # if it is categorical; the reference first
    knots: tuple[float, ...] = ()  # a spline's, or a polynomial's centre
    means: tuple[float, ...] = ()  # of its columns

    @property
    def labels(self) -> list[str]:
        """The names of its columns."""
        name = str(Factor(self.column, self.function, self.size))
        if self.levels:
            return [f"{name}[{level}]" for level in self.levels[1:]]
        return [f"{name}[{n + 1}]" for n in range(self.size)] if self.size > 1 else [name]


Coding = dict[str, list[Basis]]  # each term's factors, by its name


class Coded(NamedTuple):
    """Terms as numbers. A categorical term has an indicator for each level but its first."""

    matrix: Floats  # (subject, coefficient)
    coefficients: list[str]
    widths: dict[str, int]  # by term
    coding: Coding

    @property
    def levels(self) -> dict[str, list[str]]:
        """The levels of each categorical column."""
        bases = (basis for term in self.coding.values() for basis in term)
        return {basis.column: list(basis.levels) for basis in bases if basis.levels}

    @property
    def reference_levels(self) -> dict[str, str]:
        return {column: levels[0] for column, levels in self.levels.items()}

    @property
    def blocks(self) -> dict[str, Floats]:
        """A view of each term's columns."""
        blocks = np.hsplit(self.matrix, np.cumsum(list(self.widths.values()), dtype=int))
        return dict(zip(self.widths, blocks, strict=False))


def learn_coding(table: pd.DataFrame, terms: Sequence[Term]) -> Coding:
    """Take the terms' levels, knots and centres from a table."""
    factors = dict.fromkeys(factor for term in terms for factor in term)
    bases = {factor: _learn_basis(table[factor.column], factor) for factor in factors}
    return {name_of(term): [bases[factor] for factor in term] for term in terms}


def _learn_basis(column: pd.Series, factor: Factor) -> Basis:
    basis = Basis(*factor)
    if not pd.api.types.is_numeric_dtype(column):
        if factor.function:
            raise BnspError(
                f"{factor} needs numbers, and {factor.column} is categorical. If its levels are "
                f"measurements, pass {named('numeric', factor.column)}."
            )
        basis = replace(basis, levels=tuple(levels_of(column)))
    elif factor.size > 1 and (count := column.nunique()) <= factor.size:
        raise BnspError(f"{factor} needs {factor.size + 1} different values, and has {count}.")
    elif factor.function == "poly":
        basis = replace(basis, knots=(float(column.mean()),))
    elif factor.function == "spline":
        shares = np.linspace(0, 1, factor.size + 1)
        knots = np.nanquantile(column, shares)
        if len(set(knots)) < len(knots):  # many subjects share a value
            knots = np.nanquantile(column.unique(), shares)
        basis = replace(basis, knots=tuple(knots.tolist()))
    return replace(basis, means=tuple(np.nanmean(_evaluate(basis, column), axis=0).tolist()))


def code_with(table: pd.DataFrame, coding: Coding) -> Coded:
    """Code subjects as was learned, from these or from an earlier fit's.

    An interaction is the product of its factors less their means, so that each main effect is the
    one at the other's mean. What is missing, as a genotype call can be, gets the mean.
    """

    @functools.cache
    def columns_of(basis: Basis) -> Floats:
        values = _evaluate(basis, table[basis.column])
        return np.where(np.isnan(values), basis.means, values)

    blocks, coefficients, widths = [np.empty((len(table), 0))], [], {}
    for name, bases in coding.items():
        block = np.ones((len(table), 1))
        for basis in bases:
            values = columns_of(basis) - (np.array(basis.means) if len(bases) > 1 else 0)
            block = (block[:, :, None] * values[:, None]).reshape(len(table), -1)
        labels = itertools.product(*(basis.labels for basis in bases))
        coefficients += [":".join(each) or name for each in labels]
        blocks.append(block)
        widths[name] = block.shape[1]
    return Coded(np.hstack(blocks), coefficients, widths, coding)


def _evaluate(basis: Basis, column: pd.Series) -> Floats:
    if basis.levels:
        return _indicators(column, list(basis.levels))
    if not pd.api.types.is_numeric_dtype(column):
        raise BnspError(f"{basis.column} was numeric in the fit, but is categorical here.")
    values = column.to_numpy(float)
    if basis.function == "spline":
        return _natural_spline(values, np.array(basis.knots))
    if basis.function == "poly":
        return (values[:, None] - basis.knots[0]) ** np.arange(1, basis.size + 1)
    if basis.function == "log":
        if (values <= 0).any():
            raise BnspError(
                f"log({basis.column}) needs values above zero, which these lack: "
                f"{listing(column.index[values <= 0])}."
            )
        values = np.log(values)
    return values[:, None]


def _natural_spline(values: Floats, knots: Floats) -> Floats:
    """Make a natural cubic spline's columns. It goes on straight beyond its outer knots.

    Coefficient k is then the curve's height at knot k, less its height at the first, knot 0.
    """
    from scipy.interpolate import CubicSpline  # slow to import

    curves = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    within = values.clip(knots[0], knots[-1])
    return curves(within) + curves(within, 1) * (values - within)[:, None]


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
