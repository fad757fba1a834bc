"""Which scans are dependent: those of one person, and those of one family.

Each family and each person has a random intercept. Two `ratios` give their variances, over that of
a scan's own noise. With a scan's row divided by its noise level, so that m = 1 / level,

    V = I + family ratio * (m m' within families) + person ratio * (m m' within people)
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import named, refuse_if_any
from bnsp_dask.io.columns import as_levels
from bnsp_dask.io.ids import person_of

COMPONENTS = ("family", "person", "scan")
NO_GROUPS = "none"
_FAMILY = re.compile(r"(rel_)?family[ _.-]?id", re.IGNORECASE)  # as BIDS, the HCP and ABCD have it


class Nesting(NamedTuple):
    """Each scan's person and family, numbered from 0. One with no relatives is a family too."""

    person: Integers
    family: Integers

    @classmethod
    def independent(cls, scans: int) -> Self:
        return cls(np.arange(scans), np.arange(scans))

    @property
    def people(self) -> int:
        return int(self.person.max()) + 1

    @property
    def families(self) -> int:
        return int(self.family.max()) + 1

    @property
    def has_visits(self) -> bool:
        return self.people < len(self.person)

    @property
    def has_relatives(self) -> bool:
        return self.families < self.people

    @property
    def is_dependent(self) -> bool:
        return self.families < len(self.family)

    def among(self, scans: Mask | Integers) -> "Nesting":
        return Nesting(*(np.unique(each[scans], return_inverse=True)[1] for each in self))

    def whiten(self, columns: Floats, inverse_noise: Floats, ratios: Iterable[float]) -> Floats:
        """Make rows independent: multiply columns by a matrix W for which W'W is V's inverse.

        For one intercept with loadings m, W = I - (1 - 1 / sqrt(1 + ratio m'm)) m m' / m'm.
        """
        (family_ratio, person_ratio), loadings = ratios, inverse_noise
        for unit, ratio in ((self.person, person_ratio), (self.family, family_ratio)):
            sizes = np.bincount(unit, loadings**2)
            kept, summing = (1 + ratio * sizes) ** -0.5, summing_matrix(unit, loadings)
            shrinking = sparse.diags_array((1 - kept) / sizes)
            columns = columns - summing.T @ (shrinking @ (summing @ columns))
            loadings = loadings * kept[unit]
        return columns


def summing_matrix(unit: Integers, weights: Floats) -> sparse.csr_array:
    """Make the matrix that sums weighted rows within each unit."""
    return sparse.csr_array((weights, (unit, np.arange(len(unit)))))


def shares_of(ratios: Floats) -> Floats:
    """Turn ratios on (2, ...) into the shares of variance of the three `COMPONENTS`."""
    parts = np.concatenate([ratios, np.ones_like(ratios[:1])])
    return parts / parts.sum(axis=0)


def names_families(column: str) -> bool:
    return bool(_FAMILY.fullmatch(column))


def nesting_of(table: pd.DataFrame, grouped_by: str | None) -> Nesting:
    """Find the people by the scans' labels, and the families by a column."""
    people = pd.Series(table.index.map(person_of), table.index)
    person = pd.factorize(people, sort=True)[0]
    if grouped_by is None:
        return Nesting(person, person)
    by_person = as_levels(table[grouped_by]).astype(object).groupby(people)
    refuse_if_any(
        (who for who, count in by_person.nunique().items() if count > 1),
        f"All of a person's scans must be in one of the {named('groups')}, but {grouped_by} "
        "changes between the visits of:",
    )
    labels = by_person.transform("first")
    if pd.api.types.is_numeric_dtype(table[grouped_by]):
        labels = labels.astype(float)
    family = pd.factorize(labels, sort=True)[0]
    family = np.where(family < 0, len(table) + person, family)
    return Nesting(person, np.unique(family, return_inverse=True)[1])
