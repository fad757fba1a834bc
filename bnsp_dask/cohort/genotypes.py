"""Genotypes, joined to the participants table."""

from typing import Any

import pandas as pd

from bnsp_dask.cohort.settings import IngestSettings
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.genotypes import read_genotypes
from bnsp_dask.io.ids import bare
from bnsp_dask.io.paths import find_file


def add_genotypes(
    table: pd.DataFrame, settings: IngestSettings
) -> tuple[pd.DataFrame, dict[str, dict[str, Any]], set[str]]:
    """Give the table with the variants' dosages, the variants' descriptions, and who has any."""
    path = settings.genotypes
    subjects, variants = read_genotypes(find_file(path), settings.variants)
    if taken := [variant.name for variant in variants if variant.name in table]:
        raise BnspError(f"The participants table already has a column {listing(taken)}.")
    dosages = pd.DataFrame({each.name: each.dosages for each in variants}, map(bare, subjects))
    if dosages.index.has_duplicates:
        raise BnspError(f"{path} has a subject both with and without the prefix sub-.")
    genotyped = {subject for subject in table.index if bare(subject) in dosages.index}
    if not genotyped:
        raise BnspError(
            f"No subject of {path} (ids like {listing(subjects[:2])}) is in the participants "
            f"table (ids like {listing(table.index[:2])})."
        )
    described = {
        each.name: {"counted": each.counted, "other": each.other, "coding": settings.coding}
        for each in variants
    }
    joined = table.join(dosages.reindex(table.index.map(bare)).set_axis(table.index))
    return joined, described, genotyped
