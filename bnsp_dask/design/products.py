"""Recognising an interaction that was made by hand, as a column that is the product of two."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.design.coding import Coded
from bnsp_dask.design.participants import Participants
from bnsp_dask.design.terms import Factor, Formula
from bnsp_dask.errors import BnspError, Note, named

logger = logging.getLogger(__name__)

MOST_TRIED = 50  # one of a product's two factors must be among the model's first so many columns
_MOST_OTHERS = 200  # and the other in the model, or among the first so many of the table's others
_MOST_ROWS, _LEAST_ROWS = 512, 12
_LEAST_BITS = 25  # a column that says less, as a rare variant does, may fit a product by chance
_ROUNDING = 1e-4  # of what the two factors leave of a column, the share that their product may
_LEAST_CARRIERS = 2.5  # on whom the product itself must rest, for the same reason
_LEAST_VALUES = 5  # with fewer, as of a genotype, any recoding would be a square


def centre_products(
    terms: Coded, adjustment: Coded, candidates: Sequence[str], is_measured: Callable[[str], bool]
) -> tuple[Coded, dict[str, list[str]]]:
    """Make hand-made products into interactions, whatever their factors' codes and centres were.

    `candidates` are the columns that may be one, in the table's order. One that `is_measured` stays
    as it is. Gives the terms with the products centred as interactions are, and each one's parents.
    """
    widths, coding = adjustment.widths | terms.widths, adjustment.coding | terms.coding
    owners = np.repeat(list(widths), list(widths.values())).tolist()
    matrix = np.hstack([adjustment.matrix, terms.matrix])
    plain = [n for n, name in enumerate(owners) if len(coding[name]) == 1]
    centred, first = matrix - matrix.mean(axis=0), len(adjustment.coefficients)
    possible = np.array([owners[n] in candidates for n in plain])
    parents: dict[str, list[str]] = {}
    found = [
        [plain[n] for n in each] for each in _products(centred[:, plain], possible, MOST_TRIED)
    ]

    def doubt(numbers: list[int]) -> tuple[bool, bool, int]:
        """Rank the readings. If a has two values and c is a times b, then b is a times c too."""
        (c, a, b), (name, *factors) = matrix[:, numbers].T, (owners[n] for n in numbers)
        return (
            not np.allclose(c, a * b, rtol=1e-3),
            not _is_named_after(name, *factors),
            -candidates.index(name),
        )

    for product, a, b in sorted(found, key=doubt):
        name, factors = owners[product], list(dict.fromkeys([owners[a], owners[b]]))
        if name in parents or any(name in _ancestors(each, parents) for each in factors):
            continue
        parents[name] = factors
        if is_measured(name):
            continue
        crossed = centred[:, a] * centred[:, b]
        design = np.column_stack([crossed, centred[:, [a, b]], np.ones(len(matrix))])
        matrix[:, product] = np.linalg.lstsq(design, centred[:, product])[0][0] * crossed
        what = f"the product of {owners[a]} and {owners[b]}"
        if product >= first:
            note = f"{name} is {what}, and is taken as their interaction."
            logger.warning(Note(f"{note} For a term of its own, pass {named('numeric', name)}."))
        elif max(a, b) >= first:
            raise BnspError(
                f"{name} is {what}, and an interaction is in a model only with its parents. Move "
                f"it to {named('terms')}. If it is a measure of its own, pass "
                f"{named('numeric', name)}."
            )
    of_terms = {x: parents[x] for x in parents if x in terms.widths and not is_measured(x)}
    return terms._replace(matrix=matrix[:, first:]), of_terms


def unlisted_factors(
    used: pd.DataFrame, formula: Formula, table: pd.DataFrame, participants: Participants
) -> list[str]:
    """Find the table's columns that a model lacks, though a term is their product with its own.

    A volume is its ratio to the head's, times the head's. So the product must look derived: named
    after that column, or behind it in the table.
    """
    plain = [x for x in used if (Factor(x),) in (*formula.adjust, *formula.terms)]
    inside = _as_numbers(used[plain])
    outside = _as_numbers(table.drop(columns=list(used)).iloc[:, :_MOST_OTHERS])
    if not (inside and outside):
        return []
    names, order = [*inside, *outside], list(table)
    numeric = [x for x in inside if used[x].dtype.kind == "f" and not participants.is_measured(x)]
    possible = np.isin(names, [x for x in numeric if (Factor(x),) in formula.terms])
    columns, found = np.column_stack([*inside.values(), *outside.values()]), {}
    for c, _, b in sorted(
        _products(columns, possible, min(len(inside), MOST_TRIED)), key=lambda x: -x[2]
    ):
        product, factor = names[c], names[b]
        behind = order.index(product) > order.index(factor) and not _is_named_after(factor, product)
        if factor in inside or behind or _is_named_after(product, factor):
            found[product] = factor  # the last is the model's own, if it has one
    return [name for name in outside if name in found.values()]


def _as_numbers(table: pd.DataFrame) -> dict[str, Floats]:
    """Give the complete columns that hold numbers or two levels."""
    return {
        name: column.to_numpy() if column.dtype.kind == "f" else pd.factorize(column)[0]
        for name, column in table.items()
        if column.notna().all() and (column.dtype.kind == "f" or column.nunique() == 2)
    }


def _is_named_after(name: str, *others: str) -> bool:
    return any(each.casefold() in name.casefold() for each in others)


def _ancestors(name: str, parents: Mapping[str, list[str]]) -> set[str]:
    return {name}.union(*(_ancestors(each, parents) for each in parents.get(name, ())))


def _products(columns: Floats, possible: Mask, tried: int) -> Iterator[tuple[int, int, int]]:
    """Find the columns c that 1, a, b and a * b explain, and that the first three do not.

    Gives the numbers of c, which is `possible`, of a, which is among the first `tried`, and of b.
    """
    if len(columns) < _LEAST_ROWS or not possible.any():
        return
    # Every so many rows would be the same visit of each person.
    columns = columns[np.random.default_rng(0).permutation(len(columns))[:_MOST_ROWS]]
    numbers = [n for n in np.flatnonzero(possible) if _bits(columns[:, n]) >= _LEAST_BITS]
    units = _unit(columns - columns.mean(axis=0))
    for a, factor in enumerate(units.T[:tried]):
        others = _unit(units - np.outer(factor, factor @ units))
        crossed = _unit(factor[:, None] * units)
        crossed -= crossed.mean(axis=0)
        crossed -= np.outer(factor, factor @ crossed)
        crossed = _unit(crossed - others * (others * crossed).sum(axis=0))
        crossed[:, _LEAST_CARRIERS * np.square(crossed**2).sum(axis=0) > 1] = 0
        if len(np.unique(factor)) < _LEAST_VALUES:
            crossed[:, a] = 0
        left = 1 - np.square(others.T @ others[:, numbers])
        unexplained = 1 - np.square(crossed.T @ others[:, numbers]) / np.maximum(left, 1e-8)
        for b, at in np.argwhere(unexplained < _ROUNDING):
            yield numbers[at], a, b


def _bits(column: Floats) -> float:
    """Measure the information in which subject has which of a column's values."""
    counts = np.unique(column, return_counts=True)[1]
    return float(counts @ np.log2(len(column) / counts))


def _unit(columns: Floats) -> Floats:
    """Give columns unit length, and make zeros of those that are only rounding error."""
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > 1e-9, lengths, np.inf)
