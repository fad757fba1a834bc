"""Choosing a fit's prior, search and pooling, and estimating its memory."""

import math
from typing import Any

import numpy as np

from bnsp_dask.errors import BnspError, named
from bnsp_dask.spaces.space import MappedSpace, Space
from bnsp_dask.storage.variables import CHUNKS
from bnsp_dask.voxelwise import checks, learning
from bnsp_dask.voxelwise.averaging import (
    MOST_EXACT_COLUMNS,
    MOST_EXACT_TERMS,
    Averaging,
    few_enough_to_enumerate,
)
from bnsp_dask.voxelwise.pooling import MAPS_AT_ONCE
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.sums import Regressors


def task_bytes(subjects: int, space: Space, regressors: Regressors, sd: float | None) -> int:
    """Estimate the largest task's memory: a block of the values and, to pool, some whole maps."""
    columns, widest = len(regressors.lengths), int(regressors.widths.max())
    block = min(space.size, CHUNKS["voxel"]) * (12 * subjects + 100 * columns)
    if sd is None:
        return block + 100 * space.size
    neighbours = space.count_neighbours(sd) if isinstance(space, MappedSpace) else 1
    return block + space.size * (12 * max(MAPS_AT_ONCE, columns, 17 * widest) + 20 * neighbours)


def choose_averaging(regressors: Regressors, settings: VoxelwiseSettings) -> Averaging:
    inclusion = settings.prior
    paper, terms = settings.preset == "paper", len(regressors.term_start) - 1
    method = settings.method or ("birth-death" if paper else "auto")
    if method == "exact" and not few_enough_to_enumerate(regressors.term_start):
        raise BnspError(
            f"The exact method takes at most {MOST_EXACT_TERMS} terms in {MOST_EXACT_COLUMNS} "
            f"columns; here are {terms} in {len(regressors.lengths)}. "
            f"Use {named('method', 'informed')}."
        )
    if settings.diagnostics and method != "birth-death":
        raise BnspError(
            f"{named('diagnostics', True)} describes the paper's chain. "
            f"Add {named('method', 'birth-death')}."
        )
    if settings.compare:
        checks.require_full_model(regressors)
    prior: Any = inclusion
    if inclusion == "learned":
        prior = learning.first_guess(terms)
    elif inclusion != "beta-binomial":
        prior = np.full(terms, inclusion)
    # Terms that crowd the subjects are all collinear, but a learned prior keeps models small.
    harmless = inclusion == "learned" and regressors.crowded
    return Averaging(
        inclusion=prior,
        method=method,
        g=settings.g or 0.0,
        least_g=float(terms**2) if paper else 0.0,
        least_subjects=math.ceil(round(settings.min_coverage * len(regressors.matrix), 6)),
        prefer_exact=not harmless and bool(checks.collinear_terms(regressors).any()),
        diagnostics=settings.diagnostics,
    )


def pooling_sd(space: Space, settings: VoxelwiseSettings) -> float | None:
    """Choose the sd in mm over which evidence is pooled: 0 for none, None for the Bayesian rule."""
    if not isinstance(space, MappedSpace):
        if settings.spatial or settings.smoothing:
            raise BnspError(f"There are no neighbours to pool evidence over in {space.contents}.")
        return 0.0 if settings.spatial is None and settings.prior == "learned" else None
    if not (settings.preset != "paper" if settings.spatial is None else settings.spatial):
        if settings.smoothing:
            raise BnspError(
                f"{named('smoothing')} needs spatial pooling, which is off. "
                f"Add {named('spatial', True)}."
            )
        return None
    return settings.smoothing or space.spacing
