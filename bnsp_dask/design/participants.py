"""A cohort's participants as a fit sees them: variants coded, and missing calls left to impute."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Integers
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import open_store
from bnsp_dask.storage.participants import read_participants

logger = logging.getLogger(__name__)


class Participants(NamedTuple):
    table: pd.DataFrame
    variants: dict[str, dict[str, Any]]
    not_genotyped: list[str]
    absent: dict[str, str]  # left out at ingest, with the reason

    def complete(
        self, columns: Sequence[str], response: str = ""
    ) -> tuple[Integers, dict[str, str]]:
        """A mask of the subjects who have all the columns, and why each other one is left out.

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
        return complete, self.absent | left_out

    def variants_among(self, columns: Sequence[str], used: Integers) -> dict[str, dict[str, Any]]:
        """For a result: each variant's alleles, its coding, and its number of imputed calls."""
        return {
            name: self.variants[name] | {"imputed": int(self.table[name][used].isna().sum())}
            for name in columns
            if name in self.variants
        }


def load_participants(cohort: Location) -> Participants:
    return as_participants(read_participants(cohort), open_store(cohort.url).attrs)


def as_participants(table: pd.DataFrame, attributes: Mapping[str, Any]) -> Participants:
    """From a cohort's table and its root attributes."""
    coded = {name: _coded(table[name], own) for name, own in attributes["variants"].items()}
    described = (attributes[key] for key in ("variants", "not_genotyped", "subjects_left_out"))
    return Participants(table.assign(**coded), *described)


def _coded(dosages: pd.Series, variant: dict[str, Any]) -> pd.Series:
    """Codings other than the additive need calls, so they round imputed dosages."""
    coding, calls = variant["coding"], dosages.round()
    if coding == "genotypic":
        return calls.map({n: f"{n}{variant['counted']}" for n in range(3)}).astype(object)
    codes = {"additive": dosages, "dominant": np.minimum(calls, 1), "recessive": calls // 2}
    return codes[coding]
