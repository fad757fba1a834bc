"""Coding subjects whom a fit has not seen, with its own levels, knots and centres."""

import numpy as np

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.design.attributes import CodingAttributes
from bnsp_dask.design.cells import checked_cells
from bnsp_dask.design.coding import code_with, learn_coding
from bnsp_dask.design.design import Design
from bnsp_dask.design.model import varying
from bnsp_dask.design.participants import Participants
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.io.levels import levels_of


def code_new_subjects(participants: Participants, fit: CodingAttributes) -> Floats:
    """Code a cohort's adjustment as an earlier fit did. A subject who lacks some gets NaN."""
    table, columns = participants.table, fit.adjusted_columns
    if lacking := [name for name in columns if name not in table]:
        raise BnspError(f"The fit adjusts for {listing(lacking)}, which the cohort's table lacks.")
    for name in fit.variants.keys() & set(columns):
        fitted, given = fit.variants[name], participants.variants.get(name, {})
        if any(fitted[key] != given.get(key) for key in ("counted", "coding")):
            variants = named("variants", f"{name}={fitted['counted']}")
            raise BnspError(
                f"The fit's {name} is coded otherwise. Ingest the cohort with {variants}."
            )
    complete, _ = participants.complete(columns)
    matrix = np.full((len(table), len(fit.adjustment_means)), np.nan)
    # The fit knows its levels, and whether it took a site's number for one.
    cells = checked_cells(
        table.loc[complete, columns],
        (),
        lambda name: participants.is_measured(name) or name in fit.levels,
    )
    matrix[complete] = code_with(cells, fit.adjustment_coding).matrix
    return matrix


def code_fold(design: Design, tested: Mask) -> tuple[Floats, list[str]]:
    """Code everyone's adjustment as is learned from those who are not tested.

    A level that none of those has is taken as their average. Also lists such levels.
    """
    table, training, unseen = design.table.copy(), design.table[~tested], []
    for name in design.adjustment.levels:
        seen = levels_of(training[name])
        unseen += [f"{name}[{level}]" for level in levels_of(table[name]) if level not in seen]
        table[name] = table[name].where(table[name].isin(seen))
    coding = learn_coding(training, varying(training, design.adjust))
    return code_with(table, coding).matrix, unseen
