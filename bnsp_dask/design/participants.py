"""A cohort's participants as a fit sees them: variants coded, and missing calls left to impute."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Mask
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.storage.metadata import fingerprint

logger = logging.getLogger(__name__)


class Participants(NamedTuple):
    table: pd.DataFrame
    variants: dict[str, dict[str, Any]]
    not_genotyped: list[str]
    source: str | None = None  # the name of a table that changed the cohort's for this fit

    @classmethod
    def of(
        cls, table: pd.DataFrame, attributes: Mapping[str, Any], source: str | None = None
    ) -> Self:
        """Code the variants in a cohort's table as its root attributes say."""
        variants = attributes["variants"]
        coded = {name: _coded(table[name], variant) for name, variant in variants.items()}
        return cls(table.assign(**coded), variants, attributes["not_genotyped"], source)

    def complete(
        self, columns: Sequence[str], response: str | None = None
    ) -> tuple[Mask, dict[str, str]]:
        """Find the subjects who have all the columns, and say why each other one is left out.

        A missing call does not count, unless the subject was not genotyped at all.
        """
        missing = self.table[list(dict.fromkeys(columns))].isna()
        for name in self.variants.keys() & set(columns) - {response}:
            missing[name] = missing.index.isin(self.not_genotyped)
        complete = ~missing.any(axis="columns").to_numpy()
        if not complete.any():
            counts = listing(f"{name} ({count})" for name, count in missing.sum().items() if count)
            raise BnspError(f"No subject has all the columns. Missing values: {counts}.")
        left_out = {
            who: f"no {listing(row.index[row])}" for who, row in missing[~complete].iterrows()
        }
        if left_out:
            logger.warning(
                "Left out for missing values (%d): %s.", len(left_out), listing(left_out)
            )
        return complete, left_out


def _coded(dosages: pd.Series, variant: dict[str, Any]) -> pd.Series:
    """Code a variant. All codings but the additive need calls, so they round imputed dosages."""
    coding, calls = variant["coding"], dosages.round()
    if coding == "genotypic":
        return calls.map({n: f"{n}{variant['counted']}" for n in range(3)}).astype(object)
    codes = {"additive": dosages, "dominant": np.minimum(calls, 1), "recessive": calls // 2}
    return codes[coding]


def table_fingerprint(table: pd.DataFrame) -> str:
    """Make a digest of a table's ids, names and values, which no version of pandas can change."""
    cells = table.astype(object).where(table.notna(), None)
    return fingerprint(list(table.index), [[name, list(cells[name])] for name in table])
