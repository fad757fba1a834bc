"""A cohort's participants as a fit sees them: variants coded, and missing calls left to impute."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import pandas as pd

from bnsp_dask.arrays import Mask
from bnsp_dask.design.variants import Variant, code_variant
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.columns import Unread
from bnsp_dask.io.levels import level_orders
from bnsp_dask.io.names import matches
from bnsp_dask.storage.metadata import fingerprint

logger = logging.getLogger(__name__)


class Participants(NamedTuple):
    table: pd.DataFrame
    variants: dict[str, Variant]
    not_genotyped: list[str]
    source: str | None = None  # the name of a table that changed the cohort's for this fit
    measured: Sequence[str] = ()  # patterns for the columns whose numbers are no codes
    unread: Sequence[str] = ()  # the other columns of a fit's own tables

    @classmethod
    def of(cls, table: pd.DataFrame, attributes: Mapping[str, Any], **fields: Any) -> Self:
        """Code the variants in a cohort's table as its root attributes say."""
        coded = {
            name: code_variant(table[name], each) for name, each in attributes["variants"].items()
        }
        table = table.assign(**{name: column for name, (column, _) in coded.items()})
        variants = {name: variant for name, (_, variant) in coded.items()}
        return cls(table, variants, attributes["not_genotyped"], **fields)

    @property
    def names(self) -> list[str]:
        """The names of all the columns, read or not."""
        return [*self.table, *self.unread]

    def is_measured(self, name: str) -> bool:
        return name in self.variants or any(matches(name, each) for each in self.measured)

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


def table_fingerprint(table: pd.DataFrame) -> str:
    """Make a digest of a table's ids, names and values, which no version of pandas can change."""
    cells = table.astype(object).where(table.notna(), None)
    columns = [
        [name, [[cell.text] if isinstance(cell, Unread) else cell for cell in cells[name]]]
        for name in table
    ]
    return fingerprint(list(table.index), columns, *map(list, level_orders(table).items()))
